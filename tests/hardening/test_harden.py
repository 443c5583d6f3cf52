from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import feint
from cells import record
from feint.base.errors import StepError
from feint.commands import harden
from feint.hardening.exploration import log_probability
from feint.hardening.learners import Learner
from feint.hardening.rounds import Worst
from feint.learning.checkpoints import packed
from feint.metrics import SUCCESS
from feint.results.folder import RunFolder
from feint.results.mlflow import mirroring
from feint.results.records import Counterexample
from feint.results.render.hardening import Evidence, summary_of, summary_without_gain
from feint.results.tables import rows_of
from feint.results.verdicts.comparison import gains
from feint.simulators.recipe import Recipe
from feint.suite.grid.subjects import Subject
from feint.victims import load_policy
from feint.victims.actions import Continuous

GAUGES = Path(__file__).with_name("gauges.py")
SMALL = {"norm": "linf", "eps": 0.2, "steps": 1200, "episodes": 6, "max_steps": 10, "workers": 0}
BY_PGD = {"attacks": ["pgd"]}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    monkeypatch.setattr(RunFolder, "_page", lambda *_: "")
    monkeypatch.setattr(harden, "SEARCHED", ("fgsm", {"offset": {"train_steps": 100}}))


@pytest.fixture
def without_copies(monkeypatch):
    """The finalists then need not meet `student`, whose fit is most of a small hardening."""
    monkeypatch.setattr(Subject, "can_be_copied", False)


def hardened(name, out, **changes):
    results = feint.harden(f"{GAUGES}:{name}", out=out, overrides=BY_PGD, **SMALL | changes)
    return results.set_index(["victim", "attack"])["mean_return"].to_dict()


@pytest.mark.parametrize("name", ["trusting_q_values", "trusting_continuous", "trusting_with_memory"])
def test_the_policy_learns_to_read_the_gauge_that_cannot_be_reversed(name, tmp_path, without_copies):
    returns = hardened(name, tmp_path)
    assert returns["original", "none"] == returns["hardened", "none"] == 10
    assert returns["original", "pgd"] < 6
    assert returns["hardened", "pgd"] == 10


def test_it_goes_on_after_a_kill_writes_a_card_and_onnx_that_agree_and_then_trains_nothing(
    tmp_path, capsys, monkeypatch
):
    def noted(learner, report, train=Learner.train):
        began.append((learner.name, deepcopy(learner.state())))
        if len(began) == 4:
            raise KeyboardInterrupt
        train(learner, report)

    began = []
    monkeypatch.setattr(Learner, "train", noted)
    with pytest.raises(KeyboardInterrupt):
        hardened("trusting", tmp_path)
    first = hardened("trusting", tmp_path)
    names, (*_, killed, resumed) = zip(*began, strict=True)
    assert names == ("imitation", "imitation", "PPO", "PPO", "PPO")
    torch.testing.assert_close(packed(resumed), packed(killed), rtol=0, atol=0)
    summary = (tmp_path / "summary.txt").read_text()
    assert "Gained under" in summary
    assert "goes from 0 to 10" in summary
    assert summary in capsys.readouterr().out
    before, after = (RunFolder(tmp_path / name).rows() for name in ("before", "after"))
    assert "clearly worse" in gains(after, before)[0]
    assert gains(after, after)[0].startswith("Nothing was clearly gained")
    env = f"{GAUGES}:Gauges"
    seen = torch.tensor([[-0.1, 0.8], [0.1, -0.8]])
    for written in ("policy", "policy.onnx"):
        policy = load_policy(str(tmp_path / written), Recipe.parse(env))[0]
        assert policy(seen).actions.greedy().tolist() == [1, 0]
    monkeypatch.setattr(Learner, "train", None)
    (tmp_path / "policy.onnx").unlink()
    weights = tmp_path / "policy" / "weights.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-4] + b"else")
    assert hardened("trusting", tmp_path) == first and weights.read_bytes() == whole
    assert (tmp_path / "summary.txt").read_text() == summary and (tmp_path / "policy.onnx").exists()
    assert f"load: {tmp_path / 'policy'}\n" in (tmp_path / "after" / "suite.yaml").read_text()
    refuses_its_own_result(tmp_path)
    with pytest.raises(StepError, match="not callable"):
        hardened("trusting", tmp_path, steps=1300)
    assert (tmp_path / "summary.txt").read_text() == summary and RunFolder(tmp_path / "after").unfinished()


def refuses_its_own_result(out):
    elsewhere = out.with_name(f"{out.name}-elsewhere")
    (elsewhere / "links").mkdir(parents=True)
    (elsewhere / "link").symlink_to(out / "policy")
    for file in (out / "policy").iterdir():
        (elsewhere / "links" / file.name).symlink_to(file)
    (elsewhere / "own.py").write_text(
        "import pathlib, torch\n"
        f"def load():\n    pathlib.Path({str(out / 'policy.onnx')!r}).read_bytes()\n    return torch.nn.Linear(2, 2)\n"
    )
    inside = [out, out / "policy", out / "policy.onnx", out / "after" / ".." / "policy"]
    for policy in (*inside, elsewhere / "link", elsewhere / "links", f"{elsewhere / 'own.py'}:load"):
        with pytest.raises(feint.InputError, match="holds the input"):
            feint.harden(policy, env=f"{GAUGES}:Gauges", out=out, **SMALL)


def test_on_ray_with_a_store_of_its_own_each_round_is_shown_by_the_chosen_metric(
    ray_session, tmp_path, capsys, without_copies
):
    out, store = tmp_path / "out", tmp_path / "store"
    hardened("trusting", out, metric="success", workers=1, store=store)
    lines = capsys.readouterr().err.splitlines()
    assert lines.count("The original: 1 clean, 0 under attack") == 1
    assert sum(line.startswith("Round 4 (PPO): ") for line in lines) == 1
    assert "Without an attack, the mean return " in (out / "summary.txt").read_text()
    [stored] = store.glob("train/*/*/weights.safetensors")
    assert stored.read_bytes() == (out / "policy" / stored.name).read_bytes() and not list(out.glob("*/store"))


def evidence(candidate=9, finetuning=(9, 9), clean=10, seen=9):
    candidates = [["pgd", False, 0, 2, 8, 8], ["offset", False, 0, 2, candidate, None]]
    attacked = record("auto", [7, 9], chosen="pgd", candidates=candidates)
    attacked.counterexamples = [Counterexample("pa_ad", "fitting", seen, {"seed": 5})]
    rows = rows_of([record("none", [clean] * 2), attacked])
    return Evidence({"its audit": rows}, Worst(*finetuning), attacked)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({}, "return of 8 (by pgd in its audit), and 7 in one episode (by pgd in its audit)"),
        ({"candidate": 3}, "return of 3 (by offset on the selection seeds of its audit)"),
        ({"seen": -4}, "-4 in one episode (by pa_ad on the fitting seed 5 of its audit)"),
        ({"finetuning": (2, 1)}, "return of 2 (in fine-tuning), and 1 in one episode (in fine-tuning)"),
    ],
)
def test_the_summary_gives_the_worst_that_any_search_found(found, expected):
    assert expected in summary_of(evidence(), evidence(**found), Path("policy"), []).splitlines()[-1]
    assert expected in summary_without_gain(evidence(**found))


def test_under_another_metric_the_summary_gives_the_cost_in_return():
    both = [evidence(clean=clean) for clean in (10, 4)]
    for row in (row for each in both for row in each.audit):
        row.metric = SUCCESS
        row.episodes = [episode | {"won": True} for episode in row.episodes]
    assert "the mean return goes from 10.0 to 4, a change of -6" in summary_of(*both, Path("policy"), [])


def test_it_says_so_when_nothing_can_be_gained(tmp_path, without_copies):
    assert hardened("robust", tmp_path) == {("original", "none"): 10, ("original", "pgd"): 10}
    assert (tmp_path / "summary.txt").read_text().startswith("Nothing was gained")
    assert not (tmp_path / "policy").exists()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("rule", {"env": f"{GAUGES}:Gauges", "output": "action"}, "no gradient"),
        ("trusting", {"eps": 0}, "above 0"),
        ("trusting", {"steps": 0}, "steps"),
        ("trusting", {"store": "out/store"}, "inside --out"),
        ("trusting", {"address": "auto"}, "leave out one of the two"),
        ("trusting", {"norm": None, "eps": None, "threat": {"channel": "delay", "eps": 2}}, "in the observation"),
    ],
)
def test_what_cannot_be_hardened_is_refused_before_any_work(name, changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(feint.InputError, match=message):
        hardened(name, tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_things_is_left_alone(tmp_path):
    (tmp_path / "policy.onnx").write_text("mine")
    with pytest.raises(feint.InputError, match="holds other things"):
        hardened("trusting", tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@given(st.floats(-2, 2), st.floats(0.1, 2), st.floats(-0.9, 0.9))
def test_a_clipped_action_has_the_probability_of_its_whole_tail(mean, deviation, inside):
    actions = Continuous(torch.full((3, 1), mean), torch.tensor(deviation).log(), torch.tensor(-1.0), torch.tensor(1.0))
    normal = stats.norm(mean, deviation)
    expected = [normal.logcdf(-1), normal.logpdf(inside), normal.logsf(1)]
    found = log_probability(actions, torch.tensor([[-1], [inside], [1]]))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
