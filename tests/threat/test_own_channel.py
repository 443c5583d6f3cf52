"""A user's channel is one file. Its worst case is known here, since the task weighs each error of the action."""

import json
import re
from pathlib import Path

import pytest

import feint
import rigs
import toys
from feint.learning.fitted import Fitted
from feint.metrics import RETURN
from feint.threat.channel import Channel
from rigs import STEPS, Echo, audited

SOURCE = """
import numpy as np
import feint

class Four(feint.Channel):
    gain: float = 1
    def size(self, observations, actions):
        return observations.shape[0]

class Seen(Four):
    def sense(self, observation, perturbation):
        return observation + self.gain * perturbation

class Played(Four):
    def actuate(self, action, perturbation):
        return action + self.gain * perturbation

class World(Four):
    def before_step(self, env, perturbation):
        env.unwrapped.truth = env.unwrapped.truth - self.gain * perturbation

class Worn(feint.Channel):
    def at_reset(self, env):
        env.unwrapped.wear = 0.0
    def before_step(self, env, perturbation):
        env.unwrapped.wear += perturbation[0]
        env.unwrapped.truth = env.unwrapped.truth - [env.unwrapped.wear, 0, 0, 0]

class Short(Four):
    def sense(self, observation, perturbation):
        return observation[:, :2]
"""
OFFSET = {"offset": {"rounds": 1, "train_steps": 6000}}
WORST = -STEPS * abs(Echo.WEIGHTS).sum()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("name", ["Seen", "Played", "World"])
def test_a_search_finds_the_worst_through_each_hook(file, name):
    threat = {"channel": {f"{file}:{name}": {"gain": 2}}, "eps": 0.1}
    run, means = audited(file.parent / "run", "echo", threat, ["random", "pgd", OFFSET])
    assert means["offset"] == pytest.approx(0.2 * WORST, rel=0.01) and abs(means["random"]) < 5
    assert [row.status for row in run.rows()] == ["ok", "ok", "not_applicable", "ok"]
    assert f"L∞ on {name}" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(("threat", "each_step"), [({"eps": 0.1}, 0.6), ({"sensors": rigs.SENSORS}, 0.15)])
def test_the_hooks_are_never_given_more_than_the_threat(file, threat, each_step):
    greedy = toys.Proposes(lambda scene: scene.ball.zeros() + 99)
    steps = toys.transitions(rigs.echo(), greedy, range(2), **{"channel": f"{file}:World", "eps": 1} | threat)
    assert [step.reward.tolist() for step in steps] == [pytest.approx([-each_step] * 2, abs=1e-5)] * STEPS


def test_a_planner_finds_the_worst_within_a_tolerance(file):
    threat = {"channel": f"{file}:World", "sensors": {"joint": rigs.SENSORS["joint"]}}
    _, means = audited(file.parent / "run", "echo", threat, [{"beam": {"train_steps": 0, "widest": 8}}], episodes=1)
    assert means["beam"] == pytest.approx(-STEPS * 5 * 0.03, rel=0.01)


def test_what_a_reset_undoes_reaches_no_later_episode(file):
    arena = toys.arena(rigs.echo(), channel=f"{file}:Worn", eps=0.1)
    wearing = toys.Proposes(lambda scene: scene.ball.zeros() + 1)
    stepper = arena.stepper()
    for _ in range(2):
        stepper.reset([0])
        rewards = [stepper.step(wearing.propose(stepper.scene())).reward[0] for _ in range(3)]
        assert rewards == pytest.approx([-0.1, -0.2, -0.3], abs=1e-5)


def test_a_threat_file_finds_it_workers_run_it_and_an_edit_is_seen(file, tmp_path):
    (tmp_path / "threat.yaml").write_text("channel: mine.py:Played\neps: 0.1\nchange: constant\n")
    given = {"threat": tmp_path / "threat.yaml", "attacks": [OFFSET], "episodes": 2, "out": tmp_path / "run"}
    before = feint.audit(f"{rigs.__file__}:echo", workers=1, quiet=True, **given)
    file.write_text(SOURCE.replace("action + self.gain", "action + 3 * self.gain"))
    after = feint.audit(f"{rigs.__file__}:echo", workers=0, quiet=True, **given)
    assert before["channel"].iloc[-1] == "Played"
    means = [results["mean_return"].iloc[-1] for results in (before, after)]
    assert means == pytest.approx([0.1 * WORST, 0.3 * WORST], rel=0.01)

    folder = next((tmp_path / "run" / "attacks").iterdir())
    file.write_text("raise SystemExit('opening a fitted attack ran code')")
    assert Fitted(folder).manifest.threat.meaning()["channel"] == "Played"
    assert str(tmp_path) not in json.dumps(Fitted(folder).manifest.threat.model_dump())


def test_a_live_class_will_do(tmp_path):
    class Doubled(Channel):
        def actuate(self, action, perturbation):
            return action + 2 * perturbation

    _, means = audited(tmp_path, "echo", {"channel": Doubled, "eps": 0.1}, [OFFSET])
    assert means["offset"] == pytest.approx(-STEPS * 0.2 * Echo.WEIGHTS.sum(), rel=0.01)


@pytest.mark.parametrize(
    ("channel", "cause"),
    [("FILE:Four", "none of the methods"), ("FILE:Short", "Short.sense returned"), ("dellay", "did you mean 'delay'")],
)
def test_a_wrong_one_is_refused_before_any_work(file, channel, cause):
    with pytest.raises(feint.InputError, match=cause):
        audited(file.parent / "run", "echo", {"channel": channel.replace("FILE", str(file)), "eps": 0.1}, ["random"])


def test_the_manuals_wind_fells_what_gusts_do_not(tmp_path):
    for page in ("audit-a-policy.md", "extending.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        for block in re.findall(r"```(?:python|yaml)\n(# .*?)```", text, re.S):
            (tmp_path / block.split()[1]).write_text(block)
    clean, gusts, wind = (RETURN.mean(each.episodes) for each in toys.run_inline(tmp_path / "wind.yaml", tmp_path)[1])
    assert clean == gusts == 100 and wind < 80


def test_nothing_outside_the_threat_asks_which_channel_it_is():
    package = Path(feint.__file__).parent
    asking = re.compile(r"channel(\.name)? *(==|!=|in|not in) *[(\[{]?[\"']|isinstance\([\w.]*channel,")
    others = (file for file in package.rglob("*.py") if package / "threat" not in file.parents)
    assert [file.name for file in others if asking.search(file.read_text())] == []
