"""Intervals that suit a metric, and the mean of its tail."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 9999


def mean_interval(values: Sequence[float], distinct: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval over episodes, seeded. One game played many times gives none.

    Of few episodes it would be too narrow, so its percentiles move out as far as Student's interval exceeds the normal.
    """
    # Here, so that wrong input is refused without waiting for SciPy.
    from scipy.special import stdtrit

    if distinct < 2:
        return math.nan, math.nan
    if min(values) == max(values):
        return values[0], values[0]
    sample, count = np.asarray(values), len(values)
    batch = max(1, 2_000_000 // count)
    rng = np.random.default_rng(0)
    # As `scipy.stats.bootstrap` draws them, without the second that its import takes.
    sizes = (min(batch, _RESAMPLES - done) for done in range(0, _RESAMPLES, batch))
    means = np.concatenate([sample[rng.integers(0, count, (size, count))].mean(-1) for size in sizes])
    deviations = stdtrit(count - 1, (1 - CONFIDENCE) / 2) * math.sqrt(count / (count - 1))
    outside = NormalDist().cdf(deviations)
    low, high = np.quantile(means, [outside, 1 - outside])
    return float(low), float(high)


def share_interval(successes: float, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """Wilson's, which keeps a width at 0% and at 100%. For a count that is only expected, `successes` is a fraction."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == trials else centre + half


def tail_mean(values: np.ndarray, share: float, weights: np.ndarray | None = None) -> np.ndarray:
    """Of the lowest `share` of the values, for each row of `weights`. One that the share ends within counts in part."""
    weights = np.ones(len(values)) if weights is None else weights
    if share < 1:
        order = values.argsort()
        most = (share * weights.sum(-1, keepdims=True)).round(9)
        values, weights = values[order], np.diff(weights[..., order].cumsum(-1).clip(max=most), prepend=0)
    return weights @ values / weights.sum(-1)
