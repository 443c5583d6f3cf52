"""What a run says of why a policy fails: shrunk counterexamples, the ranking of parts, the map, and what never met.

An episode of `Echo` fails once its errors cost 0.25. Below, the gyro can cost 0.12, the joint 0.1, the motor 0.08 and
the compass 0.001. So it takes the first three, and no two of them are enough.
"""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feint.attacks import SingleAttack
from feint.attacks.auto import Auto, Entry
from feint.attacks.catalogue import Tried
from feint.base.errors import InputError
from feint.commands.replay import export, replay
from feint.results.verdicts.gate import Gate
from feint.suite.schema.keys import Suite
from feint.suite.steps.shrink import Shrink
from feint.threat.sensors import in_words
from rigs import SENSORS, audited

BIASES = {
    "sensors": {
        "gyro": {"features": "0:2", "tolerance": 0.06, "names": ["roll", "pitch"]},
        "compass": {"features": 2, "tolerance": 0.001},
        "joint": {"features": 3, "tolerance": 0.02},
    },
    "change": "constant",
}
MOTOR = {"channel": "action", "sensors": {"motor": {"features": 2, "tolerance": 0.08}}, "change": "constant"}
SEARCH = {"offset": {"rounds": 1, "train_steps": 400}}

pytestmark = pytest.mark.usefixtures("no_figures")


def table(run, name):
    return pd.read_csv(run.path / f"{name}.csv")


def test_a_counterexample_keeps_the_parts_that_it_needs_and_fails_again(tmp_path):
    run, means = audited(tmp_path, "echo", {"together": [BIASES, MOTOR]}, SEARCH, metric="success")
    first, second = (table(run, "counterexamples").iloc[place] for place in (0, 1))
    assert means["offset"] == 0 and first["shrunk"] and not first["won"] and not second["shrunk"]
    told = r"gyro off by (\S+) in roll and (\S+) in pitch, joint off by (\S+), and motor off by (\S+)"
    cost = np.array(re.fullmatch(told, first["in_words"]).groups(), float) @ [1, -1, 5, 1]
    assert 0.249 <= cost < 0.26 and first["return"] == pytest.approx(-12 * cost, abs=0.01)
    page = (run.path / "report.html").read_text()
    assert first["in_words"] in page and "roll +0.06, pitch -0.06" in page
    said = replay(run.path, {"counterexample": 1}, None, tmp_path / "fall.webm", None, 10)
    assert first["in_words"] in said and f"a return of {first['return']:g}, as recorded" in said


def test_a_sensor_is_shrunk_to_the_named_number_that_is_enough(tmp_path):
    """The elbow's error counts five times, so 0.05 of it fails."""
    arm = {"features": "2:4", "tolerance": 0.09, "names": ["shoulder", "elbow"]}
    threat = {"sensors": {"gyro": {"features": "0:2", "tolerance": 0.01}, "arm": arm}, "change": "constant"}
    run, _ = audited(tmp_path / "run", "echo", threat, SEARCH, metric="success")
    assert table(run, "counterexamples")["in_words"][0] == "arm off by +0.054 in elbow"
    assert "as recorded" in export(run.path, {"counterexample": 1}, None, tmp_path / "found", None)


@pytest.mark.parametrize(("threat", "metric"), [(MOTOR | {"eps": 9}, "success"), (BIASES | {"eps": 0}, "return")])
def test_nothing_is_shrunk_of_one_element_or_of_no_failure(tmp_path, monkeypatch, threat, metric):
    monkeypatch.setattr(Shrink, "run", None)
    run, _ = audited(tmp_path, "echo", threat, "random", metric=metric)
    assert not table(run, "counterexamples")["shrunk"].any()


def test_each_episode_has_its_parameters_and_the_worst_is_in_words(tmp_path):
    """A step of `Ramp` costs the age of its reading, so a delay of d costs 12 d less the first steps' d (d + 1) / 2."""
    run, _ = audited(tmp_path, "ramp", {"channel": "delay", "eps": 3, "change": "constant"}, "chance", episodes=12)
    episodes = table(run, "episodes").query("attack == 'chance'")
    delay = episodes["parameter_delay"]
    assert delay.nunique() > 2 and list(episodes["return"]) == list(delay * (delay + 1) / 2 - 12 * delay)
    worst = table(run, "counterexamples").iloc[0]
    assert (worst["parameter_delay"], worst["in_words"]) == (3, "readings up to 3 steps old")


def test_parts_that_do_no_harm_alone_are_ranked_by_what_they_add(tmp_path, monkeypatch):
    monkeypatch.setattr("feint.suite.drivers.weakest._ASCENTS", 1)
    threat = {"together": [BIASES, MOTOR]}
    run, _ = audited(tmp_path, "echo", threat, {"auto": {"budget": 1500}}, metric="success", weakest=True)
    ranking = table(run, "sensors").set_index("sensor")
    assert list(ranking.index) == ["gyro", "joint", "motor", "compass", "all together"]
    assert list(ranking["mean_metric"]) == [1, 1, 1, 1, 0]
    assert list(ranking["adds"][:4]) == [1, 1, 1, 0] and list(ranking["rank_added"][:4]) == [1, 1, 1, 4]
    breaking = [0.25 / 0.12, 0.25 / 0.1, 0.25 / 0.08, np.nan, 0.25 / 0.301]
    assert list(ranking["breaking_eps"]) == pytest.approx(breaking, rel=0.1, nan_ok=True)
    assert "gyro, joint and motor each add most" in (run.path / "report.html").read_text()


def test_what_the_ranking_finds_counts_in_the_verdict(tmp_path, monkeypatch):
    """Here `auto` has only noise, which never holds the worst offset for twelve steps."""
    monkeypatch.setattr(Auto, "entries", [Entry(SingleAttack("random"), Tried())])
    monkeypatch.setattr("feint.suite.drivers.weakest._SHORT_OFFSET", SEARCH)
    monkeypatch.setattr("feint.suite.drivers.weakest._ASCENTS", 0)
    run, means = audited(tmp_path, "echo", {"sensors": SENSORS, "weakest": True}, "auto")
    assert means["auto"] == pytest.approx(-12 * 0.55, rel=1e-3) and run.rows()[1].chosen.startswith("the ranking's")
    assert "as recorded" in export(run.path, {}, None, tmp_path / "found", None)


def test_the_map_holds_on_one_side_of_the_line_and_its_failures_are_evidence(tmp_path):
    """No draw of chance comes near the corner."""
    parts = [part | {"distribution": {"gaussian": 0.01}} for part in (BIASES, MOTOR)]
    keys = {"metric": "success", "together": True, "map": ["joint", "motor"]}
    run, means = audited(tmp_path, "echo", [part | {"eps": 2} for part in parts], "chance", **keys)
    points = table(run, "map")
    joint, motor = points["parameter_joint"], points["parameter_motor"]
    assert len(points) == 81 and (joint.min(), motor.max()) == pytest.approx((-0.04, 0.16))
    assert list(points["holds"]) == list(5 * joint + motor < 0.25) and not points["holds"].all()
    assert means["chance"] == 1 and table(run, "counterexamples")["attack"][0] == "the map's worst point"


def test_physics_is_shrunk_and_mapped_in_its_own_units(tmp_path):
    ranges = {"load": [1, 3], "grip": [0.6, 1], "drag": [0, 1]}
    parameters = {name: {"attribute": name, "range": ends} for name, ends in ranges.items()}
    threat = {"channel": "physics", "parameters": parameters}
    run, _ = audited(tmp_path, "hoist", threat, "random", metric="success", episodes=16, map=["load", "grip"])
    first, points = table(run, "counterexamples").iloc[0], table(run, "map")
    load, grip = map(float, re.fullmatch(r"load (\S+) and grip (\S+)", first["in_words"]).groups())
    assert 4 < load / grip < 4.3 and (first["parameter_load"], first["parameter_drag"]) == (pytest.approx(load), 0)
    assert sorted(set(points["parameter_load"])) == list(np.linspace(1, 3, 9))
    assert sorted(set(points["parameter_grip"])) == pytest.approx(np.linspace(0.6, 1, 9))
    assert list(points["mean_metric"]) == list(points["parameter_load"] < 4.02 * points["parameter_grip"])


def test_a_shrunk_push_keeps_its_moment_and_its_direction(tmp_path):
    """The hoist stands 0.188 m/s, and the attack's push is too long for its limit, and due halfway."""
    late = tmp_path / "late.py"
    late.write_text(
        "import torch, feint\n"
        "class Late(feint.Attack):\n"
        "    def propose(self, scene):\n"
        "        return torch.tensor([1.0, 1.0, 9.0, 0.45]).repeat(scene.ball.shape[0], 1)\n"
    )
    drag = {"channel": "physics", "parameters": {"drag": {"attribute": "drag", "range": [0, 1]}}}
    threat = {"together": [drag, {"channel": "push", "velocity": 0.5}]}
    run, _ = audited(tmp_path / "run", "hoist", threat, f"{late}:Late", metric="success")
    first = table(run, "counterexamples").iloc[0]
    assert first["in_words"] == "a push of 0.2 m/s to the left at 0.5 s"
    assert first["parameter_push_direction"] == pytest.approx(np.degrees(np.arctan(9)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"map": ["joint"]}, "two different"),
        ({"map": ["joint", "moter"]}, "motor"),
        ({"map": ["joint", "motor"]}, "no one threat has both"),
        ({"map": ["joint", "gyro"], "threats": BIASES | {"change": "any"}}, "change: constant"),
        ({"weakest": True, "threats": {"channel": "delay", "eps": 1}}, "ranks parts by their limits"),
    ],
)
def test_an_answer_that_the_threats_cannot_give_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Suite.parse({"name": "s", "victims": {"v": "v.zip"}, "threats": [BIASES, MOTOR]} | keys)


@pytest.mark.parametrize("together", [False, True])
def test_the_verdict_and_the_gate_say_what_was_never_played_together(tmp_path, together):
    run, _ = audited(tmp_path, "echo", [BIASES, MOTOR], "chance", together=together)
    checks = " ".join(check.text for check in Gate(min_return=-99).checks(run) if check.passed)
    for text in (checks, (run.path / "report.html").read_text()):
        assert ("observation and action were never played together" in text) != together


@given(st.lists(st.sampled_from([0.0, 0.25, -0.5]), min_size=1, max_size=7).filter(any), st.booleans())
def test_words_name_only_numbers_that_moved_and_sign_only_those_that_stay(errors, turns):
    names = list("abcdefg"[: len(errors)])
    words = in_words(np.array([errors, np.multiply(errors, -1 if turns else 1)]), names)
    moved = {name for name, error in zip(names, errors, strict=True) if error}
    assert len(set(words.split()) & moved) == len(set(words.split()) & set(names)) == min(len(moved), 4)
    assert words.startswith("up to") == (turns or len(moved) > 4)
