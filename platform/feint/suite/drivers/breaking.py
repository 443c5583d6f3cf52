"""The driver that looks for the smallest ε that takes the victim halfway down to a random policy."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from feint.metrics import Metric
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.threat import Threat

VERSION = 2
_RUNGS_A_DOUBLING = 8
STRIDE, LOWEST = 16, 96
"""In rungs: a factor of 4, and of 4,096."""


def surplus(metric: Metric, attacked: Any, clean: Any, random: Any) -> Any:
    """How much better a mean is than the point halfway between the clean one and a random policy's."""
    return metric.drop(attacked, (clean + random) / 2)


@dataclass(frozen=True)
class Yardstick:
    """The metric of each episode without an attack, and with random actions. A plan may lack some."""

    metric: Metric
    clean: list[float]
    random: list[float]
    episodes: int

    @classmethod
    async def of(cls, evaluator: Evaluator, cell: Cell, seeds: range) -> "Yardstick":
        played = await all_of(evaluator.episodes(evaluator.unattacked(cell, how), seeds) for how in (None, "random"))
        clean, random = map(evaluator.metric.values, played)
        return cls(evaluator.metric, clean, random, len(seeds))

    @property
    def shows_skill(self) -> bool:
        return not (self.clean and self.random) or self.metric.drop(fmean(self.clean), fmean(self.random)) > 0

    def is_broken_by(self, values: Sequence[float]) -> bool | None:
        """None in a plan, which then takes the longest way."""
        if not len(values) == len(self.clean) == len(self.random) == self.episodes:
            return None
        return surplus(self.metric, fmean(values), fmean(self.clean), fmean(self.random)) <= 0

    def is_broken_by_some(self, values: Sequence[float]) -> bool:
        best_clean, best_random = (max(each, key=self.metric.merit) for each in (self.clean, self.random))
        return surplus(self.metric, self.metric.worst(values, float), best_clean, best_random) <= 0


class Ladder:
    """Budgets that fall from a cell's by 8% a rung, with the worst episodes' values that were seen at each."""

    def __init__(self, yardstick: Yardstick, cell: Cell) -> None:
        assert cell.threat
        self.yardstick, self._cell, self._threat = yardstick, cell, cell.threat
        self._curve: dict[float, list[float]] = {}

    def eps(self, rung: int) -> float:
        return self._threat.traits.eps_below(self._threat.eps * 2 ** (-rung / _RUNGS_A_DOUBLING))

    def at(self, threat: Threat, rung: int) -> Threat:
        """Pixels are not rounded, since the smallest budgets are under one grey level."""
        unrounded = {"quantize": False} if self._cell.eps_unit == "pixel" else {}
        return threat.model_copy(update={"eps": self.eps(rung), **unrounded})

    def cell(self, rung: int) -> Cell:
        return replace(self._cell, threat=self.at(self._threat, rung))

    def note(self, eps: float, episodes: Episodes) -> bool | None:
        """Whether they break the victim. In a plan that is not known."""
        metric = self.yardstick.metric
        values, known = metric.values(episodes), self._curve.get(eps)
        is_broken = self.yardstick.is_broken_by(values)
        if not known or (is_broken is not None and metric.is_worse(fmean(values), fmean(known))):
            self._curve[eps] = values
        return is_broken

    async def descend(self, rung: int, play: Callable[[int], Awaitable[Episodes]], stride: int = STRIDE) -> int:
        """From a rung at which an attack breaks the victim, to the last at which it does, by bisection."""

        async def breaks(lower: int) -> bool:
            return self.note(self.eps(lower), await play(lower)) is not False

        while rung < LOWEST and await breaks(rung + stride):
            rung += stride
            stride = min(2 * stride, STRIDE)
        below = self._curve.get(self.eps(rung + stride))
        # The interval then needs a smaller ε to end on.
        if below and stride == STRIDE and self.yardstick.is_broken_by_some(below):
            await breaks(rung + 2 * stride)
        while rung < LOWEST and (stride := stride // 2):
            rung += stride * await breaks(rung + stride)
        return rung

    def result(self) -> dict[str, Any]:
        curve = sorted(map(list, self._curve.items()))
        return {"clean": self.yardstick.clean, "random": self.yardstick.random, "curve": curve}


async def of_one_attack(ladder: Ladder, play: Callable[[Cell], Awaitable[Episodes]]) -> dict[str, Any]:
    """It is fitted anew at each rung. Returns every episode's value that was seen."""
    if ladder.yardstick.shows_skill and ladder.note(ladder.eps(0), await play(ladder.cell(0))) is not False:
        await ladder.descend(0, lambda rung: play(ladder.cell(rung)))
    return ladder.result()
