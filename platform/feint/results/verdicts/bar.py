"""One bar of a gate: how far some episodes are above it, how surely, and how many it takes to be sure.

The bound averages the episodes with random weights, as a Bayesian bootstrap does, and gives one more weight to the
worst that an episode is known to be. On flags that is Clopper and Pearson's exact bound. No bound knows of a failure
that no episode has shown, so there must be enough episodes to show all but the rare ones.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feint.base.seeds import MAX_EPISODES
from feint.metrics import Metric
from feint.metrics.intervals import tail_mean

_RAREST, _RAREST_FLAG = 1 / 30, 1 / 10
"""The failure that the episodes must be able to show. Where the bound allows for the worst that can be, it needs no
help, and the second only keeps a handful of episodes from carrying a release."""
_NUMBERS, _FEWEST_DRAWS, _MOST_DRAWS = 400_000, 2000, 100_000
_MOST_KINDS = 2000
"""Of more different episodes, neighbours in their order share one weight."""
_ROUNDING = 1e-9


def missable(episodes: int, confidence: float) -> float:
    """The largest chance of a failure that so many episodes may all have escaped."""
    return 1 - (1 - confidence) ** (1 / episodes)


@dataclass(frozen=True)
class Sample:
    """What one attack has left, on the scale of `Metric.merit`."""

    values: Mapping[int, float]
    """By seed."""
    worst_seen: float = math.inf
    """Of any episode under the same threat."""
    is_brief: bool = False
    """Whether it is of a costly attack, beside which others have played enough episodes to show rare failures."""
    design_effect: float = 1
    """So many of its episodes tell as much as one that shares nothing with the others."""


@dataclass(frozen=True)
class Bar:
    """A figure must be at least `level` + `weight` × that of the `reference`, on the seeds that both have played.

    A figure is the mean of the worst `tail` of the episodes.
    """

    metric: Metric
    level: float
    confidence: float
    tail: float = 1.0
    reference: Sample | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Assessment:
    """A sample, held to a bar."""

    bar: Bar
    sample: Sample

    @cached_property
    def pairs(self) -> np.ndarray:
        """[episodes, 2]: each value with the reference's, or with 0."""
        own, reference = self.sample.values, self.bar.reference
        others = reference.values if reference else dict.fromkeys(own, 0.0)
        return np.array([(value, others[seed]) for seed, value in own.items() if seed in others], float)

    @property
    def episodes(self) -> int:
        return len(self.pairs)

    @cached_property
    def margin(self) -> float:
        """By how much the episodes as they stand clear the bar."""
        return self._settled(self._margins(self.pairs, np.full((1, self.episodes), 1 / self.episodes))[0])

    @cached_property
    def assured_margin(self) -> float:
        """The lower end of the margin's two-sided interval."""
        return self._assured(self.episodes)

    @property
    def fewest(self) -> int:
        """Episodes, below which no bound can be trusted."""
        asked = self.bar
        rarest = min(_RAREST_FLAG if self._knows_the_floor and asked.metric.floor is not None else _RAREST, asked.tail)
        return math.ceil(self.sample.design_effect * math.log(1 - asked.confidence) / math.log(1 - rarest))

    @property
    def has_enough(self) -> bool:
        return self.sample.is_brief or self.episodes >= self.fewest

    @property
    def is_met(self) -> bool:
        return self.has_enough and self.margin >= 0 and self.assured_margin >= 0

    def episodes_needed(self, at_least: int = 0) -> int | None:
        """For a pass, if further episodes go as these did, to about 1%. None if no number would do."""
        first = max(self.fewest, at_least)
        if first > MAX_EPISODES:
            return None
        if (self.episodes <= first and self.assured_margin >= 0) or self._assured(first) >= 0:
            return first
        counts = np.geomspace(first, MAX_EPISODES, 1024).round().astype(int).tolist()
        place = bisect_left(counts, True, key=lambda count: self._assured(count) >= 0)
        return counts[place] if place < len(counts) else None

    @cached_property
    def _knows_the_floor(self) -> bool:
        """A rate has one. But no episodes prove a bar of perfection, which therefore asks that none has failed."""
        asked = self.bar
        is_rate = asked.metric.is_rate(asked.metric.merit(self.pairs[:, 0]))
        return is_rate and asked.reference is None and asked.level < max(asked.metric.merit(np.arange(2)))

    @cached_property
    def _worst_pairs(self) -> list[tuple[float, float]]:
        """What the one more episode may be: the worst of each side, or the pair that lies furthest apart."""
        asked = self.bar
        worst = min(self.sample.worst_seen, self.pairs[:, 0].min())
        if self._knows_the_floor:
            worst = min(worst, *asked.metric.merit(np.arange(2)))
        if asked.reference is None:
            return [(worst, 0.0)]
        furthest = self.pairs[(self.pairs @ [1, -asked.weight]).argmin()]
        return [(worst, min(asked.reference.worst_seen, self.pairs[:, 1].min())), tuple(furthest)]

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """The different pairs, and the share of the episodes that each stands for."""
        pairs, counts = np.unique(self.pairs, axis=0, return_counts=True)
        if len(pairs) > _MOST_KINDS:
            starts = np.linspace(0, len(pairs), _MOST_KINDS, endpoint=False).astype(int)
            sums, counts = np.add.reduceat(pairs * counts[:, None], starts), np.add.reduceat(counts, starts)
            pairs = sums / counts[:, None]
        return pairs, counts / self.episodes

    def _assured(self, count: int) -> float:
        """Had `count` episodes been like these."""
        pairs, shares = self._kinds
        draws = int(np.clip(_NUMBERS // len(pairs), _FEWEST_DRAWS, _MOST_DRAWS))
        weights = np.random.default_rng(0).dirichlet([*(count / self.sample.design_effect * shares), 1], draws)
        outside = (1 - self.bar.confidence) / 2
        ends = (np.quantile(self._margins(np.vstack([pairs, more]), weights), outside) for more in self._worst_pairs)
        return self._settled(min(ends))

    def _margins(self, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One for each row of `weights`."""
        asked = self.bar
        others = tail_mean(pairs[:, 1], asked.tail, weights) if asked.reference else 0
        return tail_mean(pairs[:, 0], asked.tail, weights) - asked.weight * others - asked.level

    def _settled(self, margin: float) -> float:
        return 0.0 if abs(margin) <= _ROUNDING * np.abs(self.pairs).max() else float(margin)
