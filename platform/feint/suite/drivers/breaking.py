"""The driver that looks for the smallest ε that halves the return."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from feint.suite.drivers.evaluator import Episodes, Evaluator, returns_of
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of

VERSION = 1
_DESCENTS, _RATIO, _BISECTIONS = 6, 4, 4


def surplus(attacked: Any, clean: Any, random: Any) -> Any:
    """How far a mean return lies above half of the clean one, measured up from a random policy's."""
    return attacked - (clean + random) / 2


async def search(
    evaluator: Evaluator, cell: Cell, seeds: range, play: Callable[[Cell], Awaitable[Episodes]]
) -> dict[str, Any]:
    """Down from the cell's ε until the victim holds, then bisection. Returns every return that it saw."""
    threat = cell.threat
    assert threat
    yardsticks = await all_of(evaluator.episodes(evaluator.unattacked(cell, how), seeds) for how in (None, "random"))
    clean, random = map(returns_of, yardsticks)
    curve: dict[float, list[float]] = {}

    async def breaks(eps: float) -> bool | None:
        """None in a plan, which then takes the longest way."""
        exact = threat.model_copy(update={"eps": eps} | ({"quantize": False} if cell.eps_unit == "pixel" else {}))
        curve[eps] = returns_of(await play(replace(cell, threat=exact)))
        known = len(curve[eps]) == len(clean) == len(random) == len(seeds)
        return surplus(fmean(curve[eps]), fmean(clean), fmean(random)) <= 0 if known else None

    high = threat.eps
    skilled = not (clean and random) or fmean(clean) > fmean(random)
    if skilled and await breaks(high) is not False:
        for _ in range(_DESCENTS):
            low = high / _RATIO
            if (broken := await breaks(low)) is False:
                break
            high = low
        # If some episodes break even here, the interval needs a smaller ε to end on.
        if broken is None or surplus(min(curve[low]), max(clean), max(random)) <= 0:
            await breaks(low / _RATIO)
        for _ in range(0 if broken else _BISECTIONS):
            middle = (low * high) ** 0.5 if low < high else high / 2
            low, high = (middle, high) if await breaks(middle) is False else (low, middle)
    return {"clean": clean, "random": random, "curve": sorted(map(list, curve.items()))}
