"""The attacks that a cell plays, and the one that it is scored under."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from feint.attacks.catalogue import BUILT_IN
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack
from feint.suite.grid.cells import Cell
from feint.suite.steps.evaluate import Evaluate


@dataclass(eq=False)
class Candidate:
    """An attack, with the episodes that it has played."""

    label: str
    prepared: PreparedAttack
    selection: Episodes = field(default_factory=list)
    test: Episodes = field(default_factory=list)
    shards: list[Evaluate] = field(default_factory=list)
    """The steps that play the test episodes."""
    preview: dict[str, Any] = field(default_factory=dict)
    """Of the first of those."""
    other_steps: int = 0
    """Of the episodes that its search's other rounds have played."""
    progress: list[tuple[int, float]] = field(default_factory=list)
    """As in a `CandidateRecord`."""
    last_gain: float | None = None
    """Of its search's last round."""

    @property
    def words(self) -> str:
        """What it does, for a verdict."""
        step = self.prepared.step
        row = BUILT_IN.get(step.attack.name)
        own = step.attack.attack.in_words(self.prepared.facts, step.threat) if step.threat else ""
        return own or (row.words if row else "")

    @property
    def simulator(self) -> bool:
        return "simulator" in self.prepared.step.attack.attack.requires_at_test

    @property
    def asked(self) -> int:
        """Its test episodes, with those that are missing in a plan."""
        return sum(len(shard.seeds) for shard in self.shards)

    @property
    def is_tested(self) -> bool:
        return len(self.test) == self.asked

    @property
    def late_gain(self) -> float:
        """What the last part of its work gained: in its fit, or in the search of an average episode."""
        if self.last_gain is not None:
            return self.last_gain
        searching = sum(episode.get("late_gain", 0) * episode["length"] for episode in self.test)
        return self.prepared.facts.get("late_gain", searching / max(len(self.test), 1))

    async def play(self, evaluator: Evaluator, seeds: range) -> None:
        """More test episodes."""
        shards = evaluator.shards(self.prepared.step, seeds)
        episodes, preview = await evaluator.played(shards)
        self.shards += shards
        self.test += episodes
        self.preview = self.preview or preview


class Finding(NamedTuple):
    """An attack with its test episodes, and the cell under whose threat it ran."""

    candidate: Candidate
    origin: Cell


Borrow: TypeAlias = Callable[[], Awaitable[Sequence[Finding]]]
"""Waits for the findings of the cells whose threats lie within this one's."""


@dataclass(kw_only=True)
class Choice:
    """The attack that a cell is scored under, and how `auto` chose it."""

    scored: Candidate | None = None
    chosen: str = ""
    candidates: list[Candidate] = field(default_factory=list)
    """Those that it tried itself."""
    borrowed: list[Candidate] = field(default_factory=list)
    """Those that other cells found."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of its other candidates could not run, by name."""
    warnings: list[str] = field(default_factory=list)
    without_simulator: Candidate | None = None
    """The worst of the attacks that had no copies of the simulator."""
