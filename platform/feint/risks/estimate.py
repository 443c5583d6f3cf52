"""From samples to a probability and its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feint.metrics.intervals import CONFIDENCE

FEW = 20
"""Failures that are worth fewer independent ones than this say little of the weights that were not met."""
_MOST_UNSEEN = 30
_TAIL = (1 - CONFIDENCE) / 2
_SPLITTING_TAIL = 0.015
"""Less, since a run stops when its interval is narrow, which it is sooner where no heavy weight has come up."""


@dataclass(kw_only=True)
class Sample:
    """What one step has played."""

    episodes: int
    """Its independent starts."""
    steps: int
    failures: int = 0
    families: list[float] = field(default_factory=list)
    """Of splitting: for each start that led to any, the weight of its failures. Their sum is an unbiased estimate."""
    ways: list[int] = field(default_factory=list)
    """In which each of those families mostly failed."""
    start_rarity: float = 1
    """The probability of a start that the guide finds as dangerous as that of a typical failure."""
    failing: list[dict[str, float]] = field(default_factory=list)
    usual: list[dict[str, float]] = field(default_factory=list)
    """The traits of some failures, drawn by their weights, and of some episodes by chance."""
    examples: list[dict[str, Any]] = field(default_factory=list)
    """Failures, with what it takes to play them again."""


class Estimate(NamedTuple):
    probability: float
    low: float
    high: float
    worth: float
    """The number of independent failures that would give as precise a one."""

    def is_within(self, precision: float) -> bool:
        return self.worth > 0 and max(self.high / self.probability - 1, 1 - self.low / self.probability) <= precision


def of_counts(failures: float, episodes: float) -> Estimate:
    """Clopper and Pearson's interval."""
    # Here and below, so that wrong input is refused without waiting for SciPy.
    from scipy.special import betaincinv

    low = betaincinv(failures, episodes - failures + 1, _TAIL) if failures else 0
    high = betaincinv(failures + 1, episodes - failures, 1 - _TAIL) if failures < episodes else 1
    return Estimate(failures / episodes if failures else float(high), float(low), float(high), failures)


def of_splitting(samples: Sequence[Sample], counts: Sequence[float] = ()) -> Estimate:
    """Fay and Feuer's (1997) interval for a sum of independent weights, here those of the families.

    Its upper end allows for one more weight that was not seen. They take the largest seen. But where a way to fail
    rests on a few families, its heaviest have most likely not been met, and so a multiple of that is taken.
    Each sample `counts` for so much, or all alike. Without a failure, the interval is from 0 to 1.
    """
    from scipy.special import gammaincinv

    def quantile(mean: float, variance: float, share: float) -> float:
        return min(float(gammaincinv(mean**2 / variance, share) * variance / mean), 1)

    shares = np.array(counts or [1] * len(samples)) / (sum(counts) or len(samples) or 1)
    weights = np.array([share * own for each, share in zip(samples, shares, strict=True) for own in each.families])
    if not len(weights):
        return Estimate(0, 0, 1, 0)
    ways = np.array([way for each in samples for way in each.ways])
    unseen = max(_unseen(weights[ways == way]) for way in np.unique(ways))
    total, variance = weights.sum(), weights @ weights
    high = quantile(total + unseen, variance + unseen**2, 1 - _SPLITTING_TAIL)
    return Estimate(min(float(total), 1), quantile(total, variance, _SPLITTING_TAIL), high, _worth(weights))


def _worth(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _unseen(weights: np.ndarray) -> float:
    """The spread of the upper half shows a heavy tail before that has been drawn from, if they are near log-normal."""
    above = np.log(weights) - np.median(np.log(weights))
    variance = np.pi / 2 * above[above >= 0].mean() ** 2
    worth = min(_worth(weights), max(len(weights) * np.exp(-variance), 1))
    return weights.max() * min(1 + (FEW / worth) ** 2, _MOST_UNSEEN)
