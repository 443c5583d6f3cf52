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
from feint.reporting.ranking import ranks
from feint.reporting.results import rows_of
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
    assert ranks(rows_of([record("none", own, victim=str(own)) for own in returns])) == [1, 1, 3]
