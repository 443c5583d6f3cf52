"""Intervals that suit a metric."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats


def mean_interval(values: Sequence[float], distinct: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval over episodes, seeded. One game played many times gives none."""
    if distinct < 2:
        return math.nan, math.nan
    if min(values) == max(values):
        return values[0], values[0]
    batch = max(1, 2_000_000 // len(values))
    result = stats.bootstrap((values,), np.mean, method="percentile", batch=batch, rng=np.random.default_rng(0))
    return float(result.confidence_interval.low), float(result.confidence_interval.high)
