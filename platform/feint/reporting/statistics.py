"""Intervals for a mean return."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats


def mean_interval(returns: Sequence[float], distinct: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval over episodes, seeded. One game played many times gives none."""
    if distinct < 2:
        return math.nan, math.nan
    if min(returns) == max(returns):
        return returns[0], returns[0]
    batch = max(1, 2_000_000 // len(returns))
    result = stats.bootstrap((returns,), np.mean, method="percentile", batch=batch, rng=np.random.default_rng(0))
    return float(result.confidence_interval.low), float(result.confidence_interval.high)
