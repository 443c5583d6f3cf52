"""Attacks, `auto`, the report and the gate under each metric, on a task whose lowest return is not its worst cost."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import rigs
from cells import record, run_of
from feint.base.errors import InputError
from feint.metrics.intervals import share_interval, tail_mean
from feint.results.trials import ranked
from feint.results.verdicts.comparison import comparison
from feint.results.verdicts.gate import Gate
from feint.tuning.trial import Trial

BUDGET = {"norm": "linf", "eps": 0.3}
HEAT = {"info": "heat", "reduce": "sum", "worse": "high"}


@pytest.mark.parametrize(
    ("metric", "clean", "worst"),
    [
        ("return", 6, -6),
        ("success", 1, 0),
        ("length", 6, 4),
        (HEAT, 0, 12),
        (HEAT | {"reduce": "mean"}, 0, 3),
        ({"info": "motor.temperature", "reduce": "max", "worse": "high"}, 0, 12),
        ({"info": "failed", "reduce": "any", "worse": "high"}, 0, 1),
    ],
    ids=str,
)
def test_auto_finds_the_worst_of_each_metric(tmp_path, request, metric, clean, worst):
    if metric not in ("success", HEAT):
        # Those two draw a rate, and a metric for which high is worse.
        request.getfixturevalue("no_figures")
    auto = {"auto": {"effort": "quick", "floor": worst}}
    run, means = rigs.audited(tmp_path, "fork", BUDGET, auto, metric=metric, episodes=2, selection_episodes=1)
    assert means == {"none": clean, "auto": worst}
    results = pd.read_csv(run.path / "results.csv")
    assert results["mean_metric"][1] == worst and (results["mean_return"][1] > 0) == (metric != "return")


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (HEAT | {"info": "haet"}, "no `haet`; its keys are heat"),
        ("crashes", "unknown metric"),
        ({"info": "x"}, "worse"),
    ],
)
def test_a_metric_that_is_not_there_is_refused(tmp_path, metric, message):
    with pytest.raises(InputError, match=message):
        rigs.audited(tmp_path, "fork", BUDGET, "random", metric=metric)


@given(trials=st.integers(1, 500), share=st.floats(0, 1), confidence=st.floats(0.5, 0.999))
def test_a_rate_has_scipys_wilson_interval(trials, share, confidence):
    count = round(share * trials)
    known = binomtest(count, trials).proportion_ci(confidence, "wilson")
    assert share_interval(count, trials, confidence) == pytest.approx(tuple(known), abs=1e-9)


def test_the_tail_is_the_mean_of_the_lowest():
    values = np.arange(10.0)[::-1]
    assert [tail_mean(values, share) for share in (0.05, 0.2, 0.25, 1)] == pytest.approx([0, 0.5, 0.8, 4.5])


def heated(folder, **heats):
    """The attack with the lowest return has the least heat too."""
    cells = [record(attack, [heat] * 90, metric=HEAT) for attack, heat in heats.items()]
    for episode in (episode for cell in cells for episode in cell.episodes):
        episode["metric"] = 10 * episode["return"]
    return run_of(folder, *cells)


def succeeding(folder, attacked, episodes):
    cells = [record(attack, [1] * episodes, metric="success") for attack in ("none", "offset")]
    for cell, count in zip(cells, (episodes, attacked), strict=True):
        for episode in cell.episodes:
            episode["won"] = episode["seed"] < count
    return run_of(folder, *cells)


def verdict(run, **bar):
    checks = Gate(**bar).checks(run)
    return all(check.passed for check in checks), " ".join(check.text for check in checks)


def test_the_report_compare_and_the_gate_know_that_high_is_worse(tmp_path):
    run, kinder = heated(tmp_path / "a", none=2, random=5, fgsm=1, offset=9), heated(tmp_path / "b", none=2, offset=8)
    assert [row.attack for row in run.rows() if "weaker than random" in row.warning] == ["fgsm"]
    (table,) = comparison(run.rows(), kinder.rows())
    assert [entry.text for entry in table.rows[-1]][1:] == ["90.0", "80.0", "-10.0", "B is lower"]
    for name, least, unit in (("limit", 90, ""), ("max_drop", 70, ""), ("max_drop", 350, "%")):
        assert verdict(run, **{name: f"{least}{unit}"})[0] and not verdict(run, **{name: f"{0.99 * least}{unit}"})[0]
    assert verdict(run, baseline=kinder, tolerance=10)[0] and not verdict(run, baseline=kinder, tolerance=9)[0]


def test_a_gate_on_the_tail_and_on_a_share_of_a_negative_return(tmp_path):
    """Of 400 episodes 40 are bad, so the share is at most 13.4%."""
    run = run_of(tmp_path, record("none", [-100] * 400), record("offset", ([-100] * 9 + [-200]) * 40))
    assert verdict(run, min_return=-114)[0] and not verdict(run, min_return=-113)[0]
    assert verdict(run, min_return=-168, tail=0.2)[0] and not verdict(run, min_return=-166, tail=0.2)[0]
    assert verdict(run, max_drop="14%")[0] and not verdict(run, max_drop="13%")[0]


def test_the_interval_must_clear_the_bar_and_the_gate_says_what_that_needs(tmp_path):
    """The exact lower end at n of n is 0.025 ** (1 / n), which passes 0.8 at 17 and 0.95 at 72. The gate's is
    from random draws."""
    few, enough = succeeding(tmp_path / "a", 70, 70), succeeding(tmp_path / "b", 73, 73)
    assert verdict(enough, min_success=0.95)[0]
    passed, text = verdict(few, min_success=0.95)
    assert not passed and int(re.search(r"needs (\d+) episodes", text)[1]) == pytest.approx(72, abs=1)
    passed, text = verdict(succeeding(tmp_path / "c", 20, 20), min_success=0.8)
    assert not passed and "needs 29 episodes" in text
    passed, text = verdict(succeeding(tmp_path / "d", 90, 100), min_success=0.9)
    assert not passed and "no number of episodes" in text


def test_a_sweep_ranks_by_its_metric():
    trials = [Trial(number, {}, "ok", returns=[[heat]], scored_by=HEAT) for number, heat in enumerate([3, 9, 1])]
    assert [found.number for found in ranked(trials)] == [1, 0, 2]
