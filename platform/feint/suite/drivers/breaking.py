"""The driver that looks for the smallest ε that takes the victim halfway down to a random policy."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from feint.metrics import METRIC
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of

VERSION = 1
_DESCENTS, _RATIO, _BISECTIONS = 6, 4, 4


def surplus(attacked: Any, clean: Any, random: Any) -> Any:
    """How much better a mean is than the point halfway between the clean one and a random policy's."""
    return METRIC.drop(attacked, (clean + random) / 2)


async def search(
    evaluator: Evaluator, cell: Cell, seeds: range, play: Callable[[Cell], Awaitable[Episodes]]
) -> dict[str, Any]:
    """Down from the cell's ε until the victim holds, then bisection. Returns every episode's value that it saw."""
    threat = cell.threat
    assert threat
    references = await all_of(evaluator.episodes(evaluator.unattacked(cell, how), seeds) for how in (None, "random"))
    clean, random = map(METRIC.values, references)
    curve: dict[float, list[float]] = {}

    async def breaks(eps: float) -> bool | None:
        """None in a plan, which then takes the longest way."""
        exact = threat.model_copy(update={"eps": eps} | ({"quantize": False} if cell.eps_unit == "pixel" else {}))
        curve[eps] = METRIC.values(await play(replace(cell, threat=exact)))
        known = len(curve[eps]) == len(clean) == len(random) == len(seeds)
        return surplus(fmean(curve[eps]), fmean(clean), fmean(random)) <= 0 if known else None

    def some_episodes_break(eps: float) -> bool:
        best_clean, best_random = (max(values, key=METRIC.merit) for values in (clean, random))
        return surplus(METRIC.worst(curve[eps], float), best_clean, best_random) <= 0

    high = threat.eps
    skilled = not (clean and random) or METRIC.drop(fmean(clean), fmean(random)) > 0
    if skilled and await breaks(high) is not False:
        for _ in range(_DESCENTS):
            low = high / _RATIO
            broken = await breaks(low)
            if broken is False:
                break
            high = low
        # The interval then needs a smaller ε to end on.
        if broken is None or some_episodes_break(low):
            await breaks(low / _RATIO)
        for _ in range(0 if broken else _BISECTIONS):
            middle = (low * high) ** 0.5 if low < high else high / 2
            if await breaks(middle) is False:
                low = middle
            else:
                high = middle
    return {"clean": clean, "random": random, "curve": sorted(map(list, curve.items()))}
