"""The driver that maps where a victim holds, over two parameters of its threat."""

from dataclasses import replace
from typing import Any

from feint.suite.drivers.breaking import Yardstick
from feint.suite.drivers.evaluator import Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.encore import Encore
from feint.suite.steps.map import Map

_EPISODES = 3
"""At each point."""


async def mapped(evaluator: Evaluator, cell: Cell, seeds: range) -> dict[str, Any]:
    """The worst point is then played as an attack is, so that what the map finds is evidence for a gate."""
    few = seeds[:_EPISODES]
    origin = replace(evaluator.unattacked(cell), threat=cell.threat, seeds=few, user_code=cell.user_code)
    step = Map.of(origin, f"{cell.label}, map", evaluator.most_rows(cell), parameters=cell.map)
    found = (await evaluator.executor.run(step)).result
    yardstick = await Yardstick.of(evaluator, cell, few)
    if not found:
        return {}
    await evaluator.episodes(Encore.of(replace(origin, label=step.label), found["tape"], "the map's worst point"), few)
    return {"axes": found["axes"], "values": found["values"], "clean": yardstick.clean, "random": yardstick.random}
