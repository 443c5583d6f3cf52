"""The driver that makes a cell's attack ready for the test episodes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from feint.suite.drivers.evaluator import Evaluator, PreparedAttack
from feint.suite.drivers.race import Candidate
from feint.suite.grid.cells import Cell
from feint.suite.steps.evaluate import Evaluate, FittedDetector


class Finding(NamedTuple):
    """An attack with its test episodes, and the cell under whose threat it ran."""

    candidate: Candidate
    origin: Cell


Borrow: TypeAlias = Callable[[], Awaitable[Sequence[Finding]]]
"""Waits for the findings of the cells whose threats lie within this one's."""


@dataclass
class Choice:
    """The attack that a cell is scored under, and how it was chosen if there were several."""

    prepared: PreparedAttack
    chosen: str = ""
    candidates: list[Candidate] = field(default_factory=list)
    """Those that `auto` tried itself."""
    warnings: list[str] = field(default_factory=list)
    without_simulator: Candidate | None = None


@dataclass
class AttackDriver:
    """For a single attack, which is fitted if it learns."""

    evaluator: Evaluator
    cell: Cell

    def settings(self, step: Evaluate) -> dict[str, Any]:
        """What the cell's rows depend on, if they come from this step."""
        return step.setup

    async def choose(self, seeds: range, detectors: tuple[FittedDetector, ...], borrow: Borrow | None) -> Choice:
        """`seeds` and `detectors` are those with which the choice will be scored."""
        return Choice(await self.evaluator.prepare(self.cell))
