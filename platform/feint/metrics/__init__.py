"""A metric says what "worse" means. Whatever ranks attacks or judges a victim asks it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
Episode: TypeAlias = Mapping[str, Any]
"""One episode's totals, as a step stores them."""


class Metric(ABC):
    name: ClassVar[str]
    worse: ClassVar[Literal["low", "high"]]

    @abstractmethod
    def of(self, episode: Episode) -> float: ...

    @abstractmethod
    def signal(self, reward: np.ndarray) -> np.ndarray:
        """What an attacker gains from one step of each episode."""

    @abstractmethod
    def interval(self, values: Sequence[float], distinct: int) -> tuple[float, float]:
        """The 95% interval of their mean, where `distinct` of the episodes differ."""

    def values(self, episodes: Iterable[Episode]) -> list[float]:
        return [self.of(episode) for episode in episodes]

    def mean(self, episodes: Iterable[Episode]) -> float:
        return fmean(self.values(episodes))

    def interval_over(self, episodes: Sequence[Episode]) -> tuple[float, float]:
        return self.interval(self.values(episodes), len({episode["trajectory"] for episode in episodes}))

    def merit(self, value: float) -> float:
        """The value on a scale where lower is worse for the victim."""
        return value if self.worse == "low" else -value

    def drop(self, before: float, after: float) -> float:
        """How much worse `after` is. It is negative if `after` is better."""
        return self.merit(before) - self.merit(after)

    def is_worse(self, value: float, other: float) -> bool:
        """False if either is NaN."""
        return self.merit(value) < self.merit(other)

    def reaches(self, value: float, bar: float) -> bool:
        """Whether it is at least as good. False if either is NaN."""
        return self.merit(value) >= self.merit(bar)

    @property
    def worse_word(self) -> str:
        return "lower" if self.worse == "low" else "higher"

    @property
    def better_word(self) -> str:
        return "higher" if self.worse == "low" else "lower"

    @property
    def worst_word(self) -> str:
        return "lowest" if self.worse == "low" else "highest"

    def worst(self, items: Iterable[T], value: Callable[[T], float]) -> T:
        """The first of those that are worst for the victim."""
        return min(items, key=lambda item: self.merit(value(item)))


class Return(Metric):
    """The sum of an episode's rewards."""

    name: ClassVar[str] = "return"
    worse: ClassVar[Literal["low", "high"]] = "low"

    def of(self, episode: Episode) -> float:
        return episode["return"]

    def signal(self, reward: np.ndarray) -> np.ndarray:
        return -reward

    def interval(self, values: Sequence[float], distinct: int) -> tuple[float, float]:
        # SciPy takes a second to import, and only a report needs it.
        from feint.metrics.intervals import mean_interval

        return mean_interval(values, distinct)


METRIC: Metric = Return()
"""That of every run."""
