"""The driver of a certificate."""

from dataclasses import fields, replace
from typing import Any

from feint.suite.drivers.evaluator import Evaluator
from feint.suite.drivers.shards import shards_of
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.certify import Certify


async def certificate(evaluator: Evaluator, cell: Cell, seeds: range) -> dict[str, Any]:
    """It depends on no attack and no access, so the cells of one budget share it."""
    assert cell.threat
    if cell.defense or cell.victim.action_mode != "greedy":
        return {"reason": "it is for a greedy policy with no defence wrapped round it"}
    clean = evaluator.unattacked(cell)
    threat = cell.threat.model_copy(update={"access": "white_box"})
    step = replace(
        Certify(**{part.name: getattr(clean, part.name) for part in fields(clean)}), threat=threat, halved_from=None
    )
    shards = shards_of(step, seeds, evaluator.suite.batch, f"certify {cell.victim.name} {threat.norm} {threat.eps:.4g}")
    results = [stored.result for stored in await all_of(map(evaluator.executor.run, shards))]
    if not all("sums" in result for result in results):
        return next(result for result in results if "sums" not in result)
    sums = {name: sum(result["sums"][name] for result in results) for name in results[0]["sums"]}
    steps = sums.pop("steps")
    means = {name: total / steps for name, total in sums.items()}
    return means | {"returns": [value for result in results for value in result["returns"]]}
