"""The driver that makes a cell's attack ready for the test episodes."""

from dataclasses import dataclass, field
from typing import Any

from feint.suite.drivers.evaluator import Evaluator, PreparedAttack
from feint.suite.grid.cells import Cell
from feint.suite.steps.evaluate import Evaluate, FittedDetector


@dataclass
class Choice:
    """The attack that a cell is scored under, and how it was chosen if there were several."""

    prepared: PreparedAttack
    chosen: str = ""
    selection: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class AttackDriver:
    """For a single attack, which is fitted if it learns."""

    evaluator: Evaluator
    cell: Cell

    def settings(self, step: Evaluate) -> dict[str, Any]:
        """What the cell's rows depend on, if they come from this step."""
        return step.setup

    async def choose(self, seeds: range, detectors: tuple[FittedDetector, ...]) -> Choice:
        """`seeds` and `detectors` are those with which the choice will be scored."""
        return Choice(await self.evaluator.prepare(self.cell))
