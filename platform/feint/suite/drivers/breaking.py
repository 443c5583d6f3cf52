"""The driver that looks for the smallest ε that takes the victim halfway down to a random policy."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from feint.metrics import Metric
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of

VERSION = 1
_DESCENTS, _RATIO, _BISECTIONS = 6, 4, 4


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


async def search(
    yardstick: Yardstick, cell: Cell, play: Callable[[Cell], Awaitable[Episodes]], ascents: int = 0
) -> dict[str, Any]:
    """Up from the cell's ε at most `ascents` times, down until the victim holds, then bisection.

    Returns every episode's value that it saw.
    """
    threat = cell.threat
    assert threat
    curve: dict[float, list[float]] = {}

    async def breaks(eps: float) -> bool | None:
        eps = threat.traits.eps_below(eps)
        if eps not in curve:
            unrounded = {"quantize": False} if cell.eps_unit == "pixel" else {}
            episodes = await play(replace(cell, threat=threat.model_copy(update={"eps": eps, **unrounded})))
            curve[eps] = yardstick.metric.values(episodes)
        return yardstick.is_broken_by(curve[eps])

    high = threat.eps
    for _ in range(ascents if yardstick.shows_skill else 0):
        if await breaks(high) is False:
            high *= _RATIO
    if yardstick.shows_skill and await breaks(high) is not False:
        for _ in range(_DESCENTS):
            low = high / _RATIO
            broken = await breaks(low)
            if broken is False:
                break
            high = low
        # The interval then needs a smaller ε to end on.
        if broken is None or yardstick.is_broken_by_some(curve[threat.traits.eps_below(low)]):
            await breaks(low / _RATIO)
        for _ in range(0 if broken else _BISECTIONS):
            middle = (low * high) ** 0.5 if low < high else high / 2
            if await breaks(middle) is False:
                low = middle
            else:
                high = middle
    return {"clean": yardstick.clean, "random": yardstick.random, "curve": sorted(map(list, curve.items()))}
