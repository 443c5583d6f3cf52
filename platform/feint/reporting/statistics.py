"""Intervals for what a table reports."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from feint.suite.breaking import surplus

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

    Each resample of the seeds gives the place where its curve crosses, by interpolation in log ε. The interval also
    covers the last bracket of the bisection. NaN stands for a budget above all that were tried.
    """
    returns, count = np.array([clean, random, *(returns for _, returns in curve)]), len(clean)
    rng, budgets = np.random.default_rng(0), [0, *(eps for eps, _ in curve), math.inf]

    def crossing(means: np.ndarray) -> tuple[float, float, float]:
        above = np.concatenate([[1], surplus(means[2:], means[0], means[1]), [-1]])
        index = int((above <= 0).argmax())
        low, high, share = budgets[index - 1], budgets[index], above[index - 1] / (above[index - 1] - above[index])
        return low, low ** (1 - share) * high**share, high

    low, _, found = crossing(returns.mean(1))
    resampled = [crossing(returns[:, rng.integers(count, size=count)].mean(1))[1] for _ in range(_RESAMPLES)]
    ends = np.quantile(resampled, [0.025, 0.975], method="nearest")
    found, low, high = (
        float(eps) if eps < math.inf else math.nan for eps in (found, min(low, ends[0]), max(found, ends[1]))
    )
    return found, low, high
