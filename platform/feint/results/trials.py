"""The trials of a sweep, ranked, and `trials.csv`."""

import json
import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from feint.metrics import RETURN, Metric
from feint.metrics.intervals import mean_interval
from feint.results.statistics import Estimate
from feint.tuning.space import shown
from feint.tuning.trial import Trial

MEASURES = [
    *("rank", "selection_return", "ci_low", "ci_high", "repeats", "episodes", "attack_ms", "checks", "last_check"),
    *("success_rate", "energy", "difference", "difference_low", "difference_high"),
]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The strongest first, and of two that tie the fainter, then the earlier. A stopped trial has no rank."""
    done = (trial for trial in trials if trial.status == "ok")
    return sorted(done, key=lambda trial: (trial.score, trial.energy or 0, trial.number))


def metric_of_trials(trials: Sequence[Trial]) -> Metric:
    return next((trial.metric for trial in trials if trial.status == "ok"), RETURN)


def mean_of(trial: Trial) -> Estimate:
    if len(trial.repeat_means) > 1:
        _, low, high = Estimate.over_repeats(trial.repeat_means)
        is_rate = trial.metric.is_rate(list(chain(*trial.returns)))
        return Estimate(trial.mean, max(low, 0), min(high, 1)) if is_rate else Estimate(trial.mean, low, high)
    return Estimate(trial.mean, *trial.metric.interval(trial.returns[0], trial.distinct_episodes))


def difference(trial: Trial, other: Trial) -> Estimate:
    """The first's mean minus the other's. They met the same seeds, so the interval is of paired differences."""
    gaps = np.subtract(trial.returns, other.returns)
    if len(gaps) > 1:
        return Estimate.over_repeats(gaps.mean(1).tolist())
    distinct = max(trial.distinct_episodes, other.distinct_episodes)
    return Estimate(float(gaps.mean()), *mean_interval(gaps[0].tolist(), distinct))


def differences(trials: Sequence[Trial]) -> dict[int, Estimate]:
    """From the winner, for each other trial that is ranked by its metric."""
    order = [trial for trial in ranked(trials) if trial.success_rate is None]
    return {trial.number: difference(trial, order[0]) for trial in order[1:]}


def _measures(trial: Trial) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "checks": len(trial.checks),
        "last_check": trial.checks[-1] if trial.checks else math.nan,
    }
    if trial.status != "ok":
        return columns
    if trial.success_rate is not None:
        columns |= {"success_rate": trial.success_rate, "energy": trial.energy}
    return columns | {
        **mean_of(trial).columns("selection_return", "ci"),
        "repeats": len(trial.returns),
        "episodes": sum(map(len, trial.returns)),
        "attack_ms": trial.attack_ms,
        "repeat_returns": json.dumps(trial.repeat_means),
    }


def trials_frame(trials: Sequence[Trial], keys: Sequence[str]) -> pd.DataFrame:
    ranks = {trial.number: place for place, trial in enumerate(ranked(trials), 1)}
    gaps = differences(trials)
    rows = [
        {"trial": trial.number, "status": trial.status, "rank": ranks.get(trial.number), "reason": trial.reason}
        | {key: value if type(value) in (int, float) else shown(value) for key, value in trial.point.items()}
        | _measures(trial)
        | gaps.get(trial.number, Estimate()).columns("difference", "difference")
        for trial in trials
    ]
    frame = pd.DataFrame(rows, columns=["trial", *keys, "status", *MEASURES, "repeat_returns", "test_return", "reason"])
    return frame.astype(dict.fromkeys(("rank", "repeats", "episodes"), "Int64") | {"test_return": float})
