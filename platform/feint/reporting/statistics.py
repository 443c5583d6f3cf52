"""Intervals for what a table reports."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from feint.suite.breaking import halves

_RESAMPLES = 2000


def mean_interval(returns: Sequence[float], distinct: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval over episodes, seeded. One game played many times gives none."""
    if distinct < 2:
        return math.nan, math.nan
    if min(returns) == max(returns):
        return returns[0], returns[0]
    batch = max(1, 2_000_000 // len(returns))
    result = stats.bootstrap((returns,), np.mean, method="percentile", batch=batch, rng=np.random.default_rng(0))
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def repeats_interval(means: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval over the means of independent repeats. A bootstrap of so few would be far too narrow."""
    half = float(stats.t.ppf(0.975, len(means) - 1) * stats.sem(means))
    return float(np.mean(means)) - half, float(np.mean(means)) + half


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which keeps a width at 0% and at 100%."""
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def breaking_budget(
    clean: Sequence[float], random: Sequence[float], curve: Sequence[tuple[float, Sequence[float]]]
) -> tuple[float, float, float]:
    """The smallest ε of the curve that halves the return, and a 95% interval. All returns are on the same seeds.

    Each resample of the seeds puts the budget between two ε that were tried, and the interval covers both. NaN stands
    for a budget above them all.
    """
    returns, count = np.array([clean, random, *(returns for _, returns in curve)]), len(clean)
    rng, budgets = np.random.default_rng(0), np.array([0, *(eps for eps, _ in curve), math.nan])
    means = [returns.mean(1), *(returns[:, rng.integers(count, size=count)].mean(1) for _ in range(_RESAMPLES))]
    found, *resampled = (np.append(halves(mean[2:], mean[0], mean[1]), True).argmax() for mean in means)
    low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
    return float(budgets[found + 1]), float(budgets[min(low, found)]), float(budgets[max(high, found) + 1])
