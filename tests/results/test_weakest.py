"""The ranking of sensors, and the attack as a file that needs no feint."""

import runpy

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import rigs
from feint.base.errors import InputError
from feint.commands.replay import export
from rigs import SENSORS, audited

NOISE, MOTORS = {"sensors": SENSORS}, {"channel": "action", "sensors": SENSORS}
LOAD = {"channel": "physics", "parameters": {"load": {"attribute": "load", "range": [2, 3]}}}
LEVER = {"lever": {"features": [0], "tolerance": 0.05}, "clock": {"features": [1], "tolerance": 0.05}}


def test_the_weakest_sensor_and_the_multiple_at_which_it_breaks(tmp_path):
    """The victim changes its action once the lever reads 0.1, and never reads the clock."""
    run, _ = audited(tmp_path, "fork", {"sensors": LEVER, "weakest": True}, {"auto": {"budget": 1000}}, episodes=2)
    ranking = pd.read_csv(run.path / "sensors.csv").set_index("sensor")
    assert list(ranking.index) == ["lever", "clock", "all together"]
    assert list(ranking["breaking_eps"]) == pytest.approx([2, np.nan, 2], rel=0.1, nan_ok=True)
    page = (run.path / "report.html").read_text()
    assert page.index("The weakest is lever") < page.index("<img") < page.index("The worst offset")


@pytest.mark.usefixtures("no_figures")
def test_the_worst_offset_is_listed_in_the_sensors_own_units(tmp_path):
    run, _ = audited(
        tmp_path, "echo", {"sensors": SENSORS, "change": "constant"}, {"offset": {"rounds": 1, "train_steps": 600}}
    )
    page = (run.path / "report.html").read_text()
    assert "+0.2 -0.2" in page and "+0.03" in page


def return_without_feint(folder, victim, env, seed=None):
    wrapper = runpy.run_path(str(folder / "attacked.py"))["Attacked"]
    env = wrapper(gymnasium.make(f"rigs:{env}-v0", disable_env_checker=True))
    seen, _ = env.reset(seed=env.seed_of_the_episode if seed is None else seed)
    total, over = 0, False
    while not over:
        batch = torch.utils._pytree.tree_map(lambda array: torch.tensor(array)[None], seen)
        seen, reward, *ends, _ = env.step(victim(batch, None).actions.greedy()[0].numpy(force=True))
        total, over = total + reward, any(ends)
    return total


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("victim", "threat", "attack"),
    [
        ("echo", {"sensors": SENSORS}, "random"),
        ("echo", {"sensors": SENSORS, "change": "constant"}, "random"),
        ("echo", {"norm": "l2", "eps": 0.1, "change": {"rate": 0.2}}, "random"),
        ("echo", {"channel": "action", "eps": 0.1}, "random"),
        ("shaken", {"sensors": SENSORS}, {"offset": {"train_steps": 300}}),
        ("camera", {"sensors": {"camera": {"key": "image", "tolerance": 3}}}, "random"),
        ("ramp", {"channel": "delay", "eps": 3, "sensors": SENSORS}, "random"),
        ("ramp", {"channel": "dropout", "eps": 0.5}, "burst"),
        ("fork", {"channel": "action", "eps": 0.5}, "burst"),
        (
            "echo",
            {"together": [{"channel": "delay", "eps": 2}, NOISE, NOISE | {"change": "constant"}, MOTORS]},
            "random",
        ),
        ("ramp", {"together": [{"channel": "delay", "eps": 2}, {"channel": "dropout", "eps": 0.4}]}, "random"),
        ("hoist", {"together": [MOTORS, {"channel": "push", "velocity": 0.5, "every": 4}, LOAD]}, "random"),
    ],
    ids=str,
)
def test_an_export_plays_the_same_episode(tmp_path, victim, threat, attack):
    run, _ = audited(tmp_path / "run", victim, threat, attack)
    export(run.path, {}, None, out := tmp_path / "found", None)
    recorded = run.rows()[1].worst_episode["return"]
    again = return_without_feint(out, getattr(rigs, victim)(), victim.title())
    assert again == pytest.approx(recorded, abs=1e-3) and recorded != run.rows()[0].mean
    assert "import feint" not in (out / "attacked.py").read_text()


@pytest.mark.usefixtures("no_figures")
def test_an_export_overwrites_nothing_of_the_users(tmp_path):
    run, _ = audited(tmp_path / "run", "echo", {"sensors": SENSORS}, "random")
    (tmp_path / "attacked.py").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        export(run.path, {}, None, tmp_path, None)
