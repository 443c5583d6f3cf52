"""Intervals that suit a metric."""

import math
from collections.abc import Sequence

import numpy as np

_RESAMPLES = 9999


def mean_interval(values: Sequence[float], distinct: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval over episodes, seeded. One game played many times gives none."""
    if distinct < 2:
        return math.nan, math.nan
    if min(values) == max(values):
        return values[0], values[0]
    batch = max(1, 2_000_000 // len(values))
    sample, rng = np.asarray(values), np.random.default_rng(0)
    # As `scipy.stats.bootstrap` draws them, without the second that its import takes.
    sizes = (min(batch, _RESAMPLES - done) for done in range(0, _RESAMPLES, batch))
    means = [sample[rng.integers(0, len(sample), (size, len(sample)))].mean(-1) for size in sizes]
    tail = (1 - 0.95) / 2
    low, high = np.quantile(np.concatenate(means), [tail, 1 - tail])
    return float(low), float(high)
