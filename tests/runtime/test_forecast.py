"""The time left, on a clock that the test turns."""

import pytest

import toys
from feint.commands.run import Job
from feint.runtime.forecast import Forecast
from feint.suite.steps.base import Stored


@pytest.fixture
def job(tmp_path):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    suite = {"victims": {"v": card}, "threats": {"norm": "l2", "eps": [0.1, 0.2, 0.3]}, "attacks": ["fgsm", "pgd"]}
    return lambda **changes: Job.prepare(suite | changes, {}, tmp_path / "out", None)


@pytest.mark.parametrize(("slowness", "length"), [(0.5, 500), (30, 500), (30, 20)])
def test_after_a_fifth_of_a_run_it_is_within_a_factor_of_two(job, slowness, length):
    """However far this machine and these episodes are from what the steps assume."""
    steps = list(job(episodes=100, batch=10).plan().missing.values())
    costs = [slowness * step.seconds([length] * len(step.seeds)) for step in steps]
    forecast = Forecast(steps)
    ratios = []
    for done, step in enumerate(steps[:-1], 1):
        episodes = [{"length": length, "return": 0.0}] * len(step.seeds)
        forecast.finished(step, Stored({"episodes": episodes}, None, costs[done - 1]))
        if sum(costs[:done]) > sum(costs) / 5:
            ratios.append(forecast.seconds_left(1) / sum(costs[done:]))
    assert len(ratios) > 20 and 0.5 < min(ratios) <= max(ratios) < 2


def test_a_running_step_goes_by_its_own_pace_and_no_worker_can_share_it(job):
    now = [0.0]
    (step,) = job(attacks="none").plan().missing.values()
    forecast = Forecast([step], clock=lambda: now[0])
    forecast.running(step, 0)
    now[0] = 100
    forecast.running(step, 0.25)
    assert forecast.seconds_left(8) == pytest.approx(300)


def test_a_costly_cell_is_halved_unless_the_suite_fixes_its_batch(tmp_path):
    def shards(**keys):
        victims = {"v": str(toys.write_atari_card(tmp_path / "pong"))}
        suite = {"victims": victims, "threats": {"norm": "l2", "eps": 1}, "attacks": "none", "episodes": 9, **keys}
        return [step.seeds for step in Job.prepare(suite, {}, tmp_path / "out", None).plan().missing.values()]

    assert shards() == [range(5), range(5, 9)]
    assert shards(batch=32) == [range(9)]


def test_the_part_of_a_step_that_was_done_before_it_resumed_is_not_its_pace(job):
    now = [0.0]
    (step,) = job(attacks="none").plan().missing.values()
    forecast = Forecast([step], clock=lambda: now[0])
    for now[0], fraction in ((0, 0), (1, 0.8), (101, 0.9)):
        forecast.running(step, fraction)
    assert forecast.seconds_left(1) == pytest.approx(100)
