"""ATLA's checkpoints, on files that are written here in their structure, and the zoo, on a local server."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

import toys
from atla_files import COUNT, MEAN, SQUARES, write
from cells import record
from feint.base.errors import InputError
from feint.metrics import RETURN
from feint.results import standings
from feint.results.panels import panels_of
from feint.results.render.ranking import ranking_tables, ranks
from feint.results.standings import Result, Standing
from feint.results.tables import rows_of
from feint.suite.schema.files import find_suite, read_suite
from feint.victims import load_policy, zoo


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("recurrent", [False, True])
def test_it_acts_and_values_as_torchs_own_layers_do(tmp_path, recurrent, zipped):
    actor, critic = write(file := tmp_path / "a.model", recurrent, _use_new_zipfile_serialization=zipped)
    policy, _ = load_policy(str(file))
    raw = torch.randn(5, 2, 11, dtype=torch.float64)
    seen = ((raw - torch.tensor(MEAN)) / torch.tensor(SQUARES / (COUNT - 1)).sqrt()).clamp(-2, 2).float()
    memory = policy.initial_memory(2)
    for step, mean, value in zip(raw, actor(seen), critic(seen), strict=True):
        decision = policy(step, memory)
        memory = policy.acts(step, memory).memory
        torch.testing.assert_close((decision.actions.mean, decision.value), (mean, value[:, 0]))
    assert policy.recipe.id == "Hopper-v4" and torch.equal(decision.actions.log_std, actor.log_stdev)


def test_loading_runs_nothing_from_the_file(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(tmp_path / "a.model", extra=Trap())
    load_policy(str(tmp_path / "a.model"))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def released(tmp_path, monkeypatch):
    """One entry of the zoo, with another file behind it, on a server that this fixture runs."""
    entry = zoo.entries()["zoo:atla/sappo-hopper"]
    write(file := tmp_path / "site" / entry.repository / entry.commit / entry.path)
    own = entry.model_copy(update={"sha256": hashlib.sha256(file.read_bytes()).hexdigest()})
    monkeypatch.setitem(zoo.entries(), "zoo:atla/sappo-hopper", own)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv(zoo.ADDRESS, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv(zoo.CLONES, raising=False)
        yield file
        server.shutdown()


def test_a_download_is_checked_and_kept(released):
    content = released.read_bytes()
    released.write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"cannot be downloaded.*FEINT_ZOO_CLONES"):
        load_policy("zoo:atla/sappo-hopper")
    released.write_bytes(content)
    first = load_policy("zoo:atla/sappo-hopper")[1]
    released.unlink()
    assert load_policy("zoo:atla/sappo-hopper")[1] == first
    with pytest.raises(InputError, match="did you mean 'zoo:atla/sappo-hopper'"):
        load_policy("zoo:atla/sapo-hopper")


def test_a_clone_serves_without_a_server(released, tmp_path, monkeypatch):
    clone = tmp_path / "clones" / "ATLA_robust_RL" / zoo.entry_of("zoo:atla/sappo-hopper").path
    clone.parent.mkdir(parents=True)
    released.rename(clone)
    monkeypatch.setenv(zoo.CLONES, str(tmp_path / "clones"))
    assert zoo.download("zoo:atla/sappo-hopper") == str(clone)
    clone.write_bytes(b"edited")
    with pytest.raises(InputError, match="is not the released file"):
        zoo.download("zoo:atla/sappo-hopper")


def test_a_users_policy_is_ranked_beside_the_zoos_under_its_own_tasks_threat(released, tmp_path):
    write(tmp_path / "mine.model", recurrent=True)
    threats = [{"norm": "linf", "eps": 0.075, "envs": "Hopper"}, {"norm": "linf", "eps": 0.15, "envs": "Ant"}]
    victims = {"sappo": "zoo:atla/sappo-hopper", "mine": str(tmp_path / "mine.model")}
    auto = {"auto": {"effort": "quick", "simulator": False}}
    suite = {"victims": victims, "threats": threats, "attacks": auto, "episodes": 2, "max_steps": 2}
    job, outcomes = toys.run_inline(suite, tmp_path / "run")
    job.save(outcomes)
    results = job.folder.render()
    assert list(results["eps"]) == [0, 0.075] * 2 and list(results["published"][:2]) == [3704.5, 1076.3]
    assert "the worst cannot be compared" in (job.folder.path / "report.html").read_text()


def test_ranks_that_the_intervals_cannot_tell_apart_are_ties():
    returns = ([90, 110, 100], [85, 105, 95], [1, 2, 3])
    results = [Result.of(record("none", own).episodes, "", RETURN) for own in returns]
    assert ranks(results, RETURN) == [(1, 2), (1, 2), (3, 3)]


def test_a_victim_that_overlaps_two_which_differ_ties_with_both():
    results = [Result(mean, mean - 6, mean + 6, "", 50) for mean in (30, 20, 10)]
    assert ranks(results, RETURN) == [(1, 2), (1, 3), (2, 3)]


def audited(returns, digest="mine", effort="standard", eps=0.075, **changes):
    shared = {"env": "Hopper-v4", "victim": "mine", "policies": [digest]}
    threat = {"norm": "linf", "eps": eps, "eps_unit": "normalized", "written": {"effort": effort}}
    return [record("none", [3000] * len(returns), **shared), record("auto", returns, **shared | threat | changes)]


@pytest.fixture
def two_stored(monkeypatch):
    def standing(name, mean):
        clean, auto = rows_of(audited([mean - 10, mean + 10] * 25, digest=name))
        return Standing.of(clean, auto).model_copy(update={"victim": name})

    monkeypatch.setattr(standings, "stored", lambda: [standing("weak", 100), standing("strong", 900)])


def ranked_names(records):
    return [(row[0].text, row[2].text) for table in ranking_tables(panels_of(rows_of(records))) for row in table.rows]


def test_one_audit_is_ranked_among_the_stored_standings(two_stored):
    assert ranked_names(audited([490, 510] * 25)) == [("strong †", "1"), ("mine", "2"), ("weak †", "3")]
    assert ranked_names(audited([90, 110] * 25)) == [("strong †", "1"), ("mine", "2–3"), ("weak †", "2–3")]


def test_a_policy_that_was_audited_again_takes_the_place_of_its_stored_standing(two_stored):
    assert ranked_names(audited([490, 510] * 25, digest="weak")) == [("strong †", "1"), ("mine", "2")]


@pytest.mark.parametrize(
    "change", [{"effort": "quick"}, {"eps": 0.05}, {"access": "query"}, {"eps_unit": "raw"}, {"returns": [490, 510]}]
)
def test_an_audit_under_another_protocol_meets_no_stored_standing(two_stored, change):
    assert ranked_names(audited(**{"returns": [490, 510] * 25} | change)) == []


def test_an_audit_on_another_body_meets_no_stored_standing(two_stored):
    assert ranked_names(audited([490, 510] * 25, settings={"env": {"body": "mujoco-py"}})) == []


def test_nobody_is_ranked_against_a_standing_of_the_zoo_on_todays_body():
    assert ranked_names(audited([490, 510] * 25)) == []


def test_a_policy_added_to_a_shipped_suite_is_found_in_the_working_folder(tmp_path, monkeypatch):
    write(tmp_path / "mine.model")
    monkeypatch.chdir(tmp_path)
    suite = read_suite(find_suite("leaderboard"), {"victims": {"mine": "mine.model"}})
    assert suite.victims["mine"].load == str(tmp_path.resolve() / "mine.model")
