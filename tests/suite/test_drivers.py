"""Drivers against executors that only pretend to compute."""

import numpy as np
import pytest

import toys
from feint.errors import StepError
from feint.job import Job
from feint.runtime.pool import drive
from feint.seeds import Split
from feint.suite.drivers import SuiteDriver
from feint.suite.steps import Stored


@pytest.fixture
def job(tmp_path):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    suite = {"victims": {"v": card}, "threats": [{"norm": "l2", "eps": 0.1}]}
    return lambda **changes: Job.prepare(suite | changes, {}, tmp_path / "out", None)


def outcomes(job, score):
    class Pretend:
        async def run(self, step):
            return Stored(
                {"episodes": [{"seed": seed, "return": score(step.attack.name, seed)} for seed in step.seeds]}
            )

    return drive(lambda: SuiteDriver(job.suite, Pretend()).run(job.cells))


def test_auto_chooses_on_selection_seeds_and_reports_test_seeds(job):
    def score(attack, seed):
        return {"mad": 1, "fgsm": 9}.get(attack, 5) if seed >= Split.SELECT else {"mad": 7, "fgsm": 0}.get(attack, 5)

    clean, auto = outcomes(job(episodes=5, batch=2, seed=3), score)
    assert (auto.chosen, auto.selection["fgsm"]) == ("mad", 9)
    assert auto.episodes == [{"seed": seed, "return": 7} for seed in range(3, 8)]
    assert [row["seed"] for row in clean.episodes] == list(range(3, 8))


def test_choosing_among_attacks_that_do_nothing_shows_no_drop(job):
    rng = np.random.default_rng(0)
    cells = outcomes(job(episodes=1, threats={"norm": "l2", "eps": list(range(400))}), lambda *_: rng.normal())[1:]
    assert np.mean([min(cell.selection.values()) for cell in cells]) < -1
    assert np.mean([cell.episodes[0]["return"] for cell in cells]) == pytest.approx(0, abs=0.15)


def test_a_failed_candidate_fails_auto_and_nothing_else(job):
    def score(attack, seed):
        if attack == "cw":
            raise StepError("broken")
        return 0

    assert [cell.status for cell in outcomes(job(attacks=["pgd", "cw", "auto"]), score)] == [
        "ok",
        "ok",
        "failed",
        "failed",
    ]


def test_a_plan_bounds_auto_by_every_candidate(job):
    assert len(job(episodes=5, batch=2, selection_episodes=2).plan().missing) == 3 + 5 * (1 + 3)


def test_what_is_listed_twice_runs_once(job):
    repeated = job(attacks=["none", "pgd", {"pgd": {"steps": 10}}], threats={"norm": "l2", "eps": [0.5, "1/2"]})
    assert [cell.label for cell in repeated.cells] == ["v none", "v pgd l2 0.5"]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"max_steps": 9},
        {"threads": 2},
        {"batch": 3},
        {"attacks": {"pgd": {"steps": 3}}},
        {"threats": {"norm": "l2", "eps": 0.1, "surface": {"features": 0}}},
    ],
)
def test_whatever_changes_the_rows_changes_the_key(job, change):
    def keys(**changes):
        return {key for key, step in job(**{"attacks": "pgd"} | changes).plan().missing.items() if step.threat}

    assert keys() == keys(name="renamed") and not keys() & keys(**change)


def test_editing_ones_own_environment_changes_the_key(job, tmp_path, monkeypatch):
    source = (
        "import gymnasium as g\nfrom gymnasium.envs.classic_control import CartPoleEnv\nclass Mine(CartPoleEnv): ...\n"
    )
    (tmp_path / "my_env.py").write_text(source + "g.register('Mine-v0', Mine)\n")
    monkeypatch.syspath_prepend(tmp_path)
    victims = {"v": {"load": str(tmp_path / "card"), "env": "my_env:Mine-v0"}}
    before = job(victims=victims).plan().missing.keys()
    (tmp_path / "my_env.py").write_text(source + "Mine.gravity = 1\ng.register('Mine-v0', Mine)\n")
    assert not before & job(victims=victims).plan().missing.keys()


def test_cells_that_cannot_apply_say_why(job):
    pong = {"train": {"algorithm": "ppo", "env": "ALE/Pong-v5", "steps": 9}}
    threats = [{"norm": "linf", "eps": "0.4/255"}, {"norm": "linf", "eps": "1/255", "access": "query"}]
    reasons = [
        cell.why_not_applicable() for cell in job(victims={"v": pong}, threats=threats, attacks=["random", "pgd"]).cells
    ]
    assert ["grey level" in reason for reason in reasons] == [False, True, True, False, False]
    assert reasons[3:] == ["", "pgd needs gradients, which query access does not give"]
