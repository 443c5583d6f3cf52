"""The page that a report opens with, and the counterexample that it shows."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import feint
import toys
from cells import record, run_of
from feint.commands.replay import export, replay
from feint.metrics import RETURN, SUCCESS
from feint.metrics.choice import metric_of
from feint.results.render.first_page import first_page
from feint.results.words import failures_in, outcome
from feint.suite.schema.requirements import requirements_of
from feint.victims.networks.batching import AsGraph

SPEED = {"info": "speed_error", "reduce": "mean", "worse": "high"}
WHOLE = {"return": 9, "length": 9, "ended": "truncated", "metric": 0.1}
SHORT = {"return": 2, "length": 2, "ended": "terminated", "metric": 0.6}


@pytest.mark.parametrize(
    ("good", "bad", "metric", "words"),
    [
        ({"won": True, "fell": False}, {"won": False, "fell": True}, SUCCESS, "falls in 8 of 10 episodes"),
        ({"won": True, "fell": False}, {"won": False, "fell": False}, SUCCESS, "fails in 8 of 10 episodes"),
        ({"won": True}, {}, SUCCESS, "fails in 8 of 10 episodes"),
        ({"fell": False}, {"fell": True}, SPEED, "falls in 8 of 10 episodes, and has a mean speed_error of 0.5"),
        ({}, {}, RETURN, "ends early in 8 of 10 episodes, and has a mean return of 3.4"),
        ({}, {"return": 14}, RETURN, "has a mean return of 13.0"),
    ],
)
def test_a_failure_is_a_fall_only_where_the_environment_says_so(good, bad, metric, words):
    assert outcome([WHOLE | good] * 2 + [SHORT | bad] * 8, metric_of(metric), [WHOLE | good]) == words


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_the_words_never_hide_a_lost_episode_or_invent_a_fall(flags):
    found = failures_in([WHOLE | {"won": won, "fell": fell} for won, fell in flags], [])
    assert found.failed >= sum(not won for won, _ in flags)
    assert found.verb == "fails" or found.failed == sum(fell for _, fell in flags)


@pytest.mark.parametrize(
    ("attack", "count", "bar", "verdicts", "why"),
    [
        ("offset", 90, 4, ["pass", "pass"], "under offset"),
        ("offset", 90, 6, ["pass", "FAIL"], "return of 5"),
        ("offset", 10, 4, ["FAIL", "FAIL"], "it needs 89 episodes"),
        ("pgd", 90, 4, ["FAIL", "FAIL"], "no attack searched over whole episodes"),
    ],
)
def test_the_page_passes_what_the_gate_passes_and_nothing_else(tmp_path, attack, count, bar, verdicts, why):
    run = run_of(tmp_path, record("none", [9] * count), record(attack, [5] * count))
    stated = {"loose": {"max_drop": 7}, "tight": {"min_return": bar}}
    verdict = first_page(run.rows(), requirements_of(stated))[0]
    rows = verdict.blocks[0].rows
    assert [(row[0].text, row[1].text) for row in rows] == list(zip(stated, verdicts, strict=True))
    assert verdict.preface.startswith("PASS") == bool(feint.gate(run.path, requirements=stated))
    assert why in str(rows[1][-1]) and (rows[1][1].detail == "not shown") == (verdicts[0] == "FAIL")


def test_an_audit_films_its_counterexample_at_the_speed_of_the_task_and_past_the_fall(tmp_path, no_figures):
    """A step of CartPole lasts 0.02 s."""
    card = toys.write_balancer_card(tmp_path / "card")
    threat = {"channel": "physics", "parameters": {"motor": {"attribute": "force_mag", "range": [-10, -9]}}}
    feint.audit(card, threat=threat, attacks="random", episodes=2, max_steps=40, workers=0, out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    fall = float(re.search(r"With motor -\S+, it ends early after (\S+) s", page)[1])
    film = cv2.VideoCapture(str(tmp_path / "run" / "counterexample.webm"))
    assert film.get(cv2.CAP_PROP_FRAME_COUNT) / film.get(cv2.CAP_PROP_FPS) == pytest.approx(fall + 1.5, abs=0.1)
    assert "data:video/webm" in page and f"<h1>{tmp_path.name}/card</h1>" in page


def ran(tmp_path, victim, threat, **keys):
    suite = {"victims": {"v": victim}, "threats": threat, "attacks": "random", "episodes": 2, "max_steps": 25}
    job, outcomes = toys.run_inline(suite | keys, tmp_path / "run")
    job.save(outcomes)
    (job.folder.path / "suite.yaml").write_text(job.folder.suite_text())
    return job.folder


@pytest.mark.parametrize("push", [{"velocity": 1}, {"force": 50, "lasting": 2}], ids=["velocity", "force"])
def test_an_export_plays_in_plain_mujoco_and_under_its_wrapper_to_the_last_bit(tmp_path, push):
    torch.jit.script(torch.nn.Linear(11, 3)).save(file := tmp_path / "policy.pt")
    parameters = {"payload": {"mass": "torso", "add": [1, 2]}, "floor": {"friction": "floor", "scale": [0.5, 0.9]}}
    parts = [{"norm": "linf", "eps": 0.05}, {"channel": "delay", "eps": 1}, {"channel": "action", "eps": 0.1}]
    parts += [{"channel": "push", "every": 5, **push}, {"channel": "physics", "parameters": parameters}]
    run = ran(tmp_path, {"load": str(file), "env": "Hopper-v5"}, {"together": parts})
    said = export(run.path, {}, None, found := tmp_path / "found", None)
    assert "Run by TorchScript under the exported wrapper, the policy does the same" in said and "same state" in said

    episode = np.load(found / "episode.npz")
    assert episode["rewards"].sum() == pytest.approx(run.rows()[1].worst_episode["return"])
    env = runpy.run_path(str(found / "attacked.py"))["Attacked"](gymnasium.make("Hopper-v5"))
    seen = [env.reset(seed=env.seed_of_the_episode)[0]]
    del env.attack["action_errors"]
    seen += [env.step(action)[0] for action in episode["actions"]]
    assert env.attack["pushes"] and np.array_equal(env.unwrapped.data.qpos, episode["qpos"][-1])
    assert np.allclose(seen[:-1], episode["delivered"], rtol=0, atol=1e-6)
    assert json.loads((found / "errors.json").read_text())["parameters"]

    manual = (Path(__file__).parents[2] / "docs" / "releasing.md").read_text()
    script = re.search(r"```python\n(import mujoco.*?)```", manual, re.DOTALL)[1]
    check = "import sys; assert (data.qpos == episode['qpos'][-1]).all() and 'feint' not in sys.modules"
    subprocess.run([sys.executable, "-c", f"{script}\n{check}"], cwd=tmp_path, check=True)


def test_a_replay_says_if_the_policys_own_runtime_no_longer_fails(tmp_path, monkeypatch):
    """Here feint's copy of the network is made to differ: it never pushes the cart to the right."""
    network = torch.nn.Linear(4, 2, bias=False)
    network.weight.data = torch.tensor([[0.0, 0, 0, 0], [0.1, 0.5, 10, 2]])
    torch.jit.script(network).save(file := tmp_path / "policy.pt")

    def broken(self, observation, memory, forward=AsGraph.forward):
        parts, memory = forward(self, observation, memory)
        is_attacked = observation[:, :1].abs() > 3
        return {role: x - 1e4 * is_attacked * torch.tensor([0, 1]) for role, x in parts.items()}, memory

    monkeypatch.setattr(AsGraph, "forward", broken)
    threat = {"sensors": {"cart": {"features": 0, "tolerance": 3.5}}, "change": "constant"}
    run = ran(tmp_path, {"load": str(file), "env": "CartPole-v1", "output": "logits"}, threat)
    said = replay(run.path, {"counterexample": 1}, None, tmp_path / "film.mp4", None, 1)
    assert "Run by TorchScript, the policy NO LONGER FAILS: it runs for 0.5 s" in said
