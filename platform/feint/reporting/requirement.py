"""One requirement of a gate: how far some episodes are above it, how surely, and how many it takes to be sure."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feint.base.seeds import MAX_EPISODES
from feint.metrics import Metric
from feint.metrics.intervals import bootstrap, share_interval, tail_mean

_FEWEST_IN_TAIL = 5
"""A bootstrap knows nothing of what is rarer than its episodes show."""
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Requirement:
    """The attacked figure must be at least `level` + `weight` × the reference's, all on the scale of `Metric.merit`.

    A figure is the mean of the worst `tail` of the episodes.
    """

    metric: Metric
    level: float
    reference: Sequence[float] = ()
    """Values on the same seeds."""
    weight: float = 1.0
    tail: float = 1.0
    confidence: float | None = None

    def is_met_by(self, values: Sequence[float]) -> bool:
        return self.assured_margin(values) >= -_ROUNDING * max(map(abs, values))

    def margin(self, values: Sequence[float]) -> float:
        return float(self._margins(values, np.arange(len(values))))

    def assured_margin(self, values: Sequence[float]) -> float:
        """The lower end of the margin's interval, or without a `confidence` the margin itself."""
        if self.confidence is None:
            return self.margin(values)
        if self._is_rate(values):
            return self._assured_rate(values, len(values))
        if len(values) < self._fewest:
            return -math.inf
        return bootstrap(lambda episodes: self._margins(values, episodes), len(values), self.confidence)[0]

    def episodes_needed(self, values: Sequence[float]) -> int | None:
        """For the interval to clear the bar, if further episodes go as these did. None if no number would do."""
        assert self.confidence
        if self._is_rate(values):
            counts = range(1, MAX_EPISODES + 1)
            place = bisect_left(counts, True, key=lambda count: self._assured_rate(values, count) >= 0)
            return counts[place] if place < len(counts) else None
        margin = self.margin(values)
        low, _ = bootstrap(lambda episodes: self._margins(values, episodes), len(values), self.confidence)
        if margin <= 0:
            return self._fewest if low >= 0 else None
        return max(math.ceil(len(values) * (1 - low / margin) ** 2), self._fewest)

    @property
    def _fewest(self) -> int:
        return 2 if self.tail == 1 else math.ceil(_FEWEST_IN_TAIL / self.tail - 1e-9)

    def _is_rate(self, values: Sequence[float]) -> bool:
        return self.metric.is_rate([*values, *self.reference])

    def _figures(self, values: Sequence[float], episodes: np.ndarray) -> np.ndarray:
        return tail_mean(self.metric.merit(np.array(values))[episodes], self.tail)

    def _margins(self, values: Sequence[float], episodes: np.ndarray) -> np.ndarray:
        reference = self.weight * self._figures(self.reference, episodes) if self.reference else 0
        return self._figures(values, episodes) - reference - self.level

    def _assured_rate(self, values: Sequence[float], count: int) -> float:
        """Had `count` episodes given these rates. Two intervals of Wilson's are joined as Newcombe (1998) does."""
        below = self._reach(values, count)[0]
        above = self.weight * self._reach(self.reference, count)[1] if self.reference else 0
        return self.margin(values) - math.hypot(below, above)

    def _reach(self, flags: Sequence[float], count: int) -> tuple[float, float]:
        """How far a figure's interval goes below it, and above."""
        assert self.confidence
        good = sum(flag == (self.metric.worse == "low") for flag in flags) / len(flags)
        shares = (good, *share_interval(good * count, count, self.confidence))
        figure, low, high = (max(1 - (1 - share) / self.tail, 0) for share in shares)
        return figure - low, high - figure
