"""One of `auto`'s searches from round to round: what it has found, and how much more it promises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from feint.attacks.catalogue import Tried
from feint.base.digests import digest
from feint.base.seeds import MAX_SEED
from feint.metrics import Metric
from feint.suite.drivers.attack import Candidate
from feint.suite.drivers.evaluator import Episodes, PreparedAttack
from feint.suite.grid.cells import Cell

_GAIN, _DESCENT = 0.01, 0.04
"""The least that count: a share of the leader's drop, and a fall of the logarithm of an annealed multiple."""
_ROUNDS_AHEAD = 2
"""A search is in the running if it would take the lead after so many more rounds like its last."""
_LEVEL, _FIRST_GAIN = 0.97, 0.2
_IN_THE_RUNNING, _LEADING = 4.0, 2.0
PLANNERS_GROWTH = 3
"""Of its work from round to round, since it begins each anew."""
_AFRESH_AFTER = 3
"""Idle rounds."""


@dataclass(eq=False)
class Search:
    cell: Cell
    """Its attack lacks only a size and a seed."""
    tried: Tried
    promise: float = _LEADING
    """Times its weight, it is its claim on the budget. Before its first round it is taken to be as good as any."""
    clock: float = 0
    """The steps that it has had, each divided by its claim at the time. The one that is furthest behind goes next."""
    rounds: int = 0
    idle: int = 0
    """Rounds since it last gained."""
    size: int = 0
    """Of its last round."""
    latest: PreparedAttack | None = None
    records: list[Candidate] = field(default_factory=list)
    """Each did more harm than those before it."""
    fits: dict[str, dict[str, Any]] = field(default_factory=dict)
    worst: Episodes = field(default_factory=list)
    """These two are as in a `PreparedAttack`, for all its rounds."""
    played: int = 0
    """Steps of the episodes by which its rounds were judged."""
    last_gain: float | None = None
    """What a gate may expect of another round. One that has only come level with the others has found their limit."""

    @property
    def plans(self) -> bool:
        """A planner searches in the test episodes themselves, so those judge it."""
        return "simulator" in self.cell.attack.attack.requires_at_test

    def progress(self, metric: Metric) -> list[tuple[int, float]]:
        """For each record that has played: the steps that `auto` had spent when it was found, and its mean."""
        played = ((record, record.test or record.selection) for record in self.records)
        return [(record.progress[0][0], metric.mean(episodes)) for record, episodes in played if episodes]

    @property
    def sized_by(self) -> str | None:
        """The setting that takes a round's steps. A search without one has only one round."""
        setting = "work" if self.plans else "train_steps"
        return setting if setting in type(self.cell.attack.attack).model_fields else None

    @property
    def is_over(self) -> bool:
        return self.rounds > 0 and not self.sized_by

    @property
    def claim(self) -> float:
        return self.tried.weight * self.promise

    @property
    def facts(self) -> Mapping[str, Any]:
        """Of its last round."""
        return self.latest.facts if self.latest else {}

    @property
    def multiple(self) -> float:
        """Of the threat's errors, down to which it has annealed."""
        return self.facts.get("multiple", 1)

    @property
    def goes_on_from(self) -> PreparedAttack | None:
        """One that has been idle for long begins afresh."""
        return None if self.idle and self.idle % (_AFRESH_AFTER * self.tried.patience) == 0 else self.latest

    def moved_to(self, cell: Cell, has_same_numbers: bool) -> "Search":
        """Under another ε, or other elements. A planner begins again with the work of its last round."""
        is_portable = has_same_numbers or cell.attack.attack.suits_other_elements
        latest = self.latest if is_portable and self.sized_by else None
        promise = math.sqrt(self.promise)
        return Search(
            cell,
            self.tried,
            promise,
            rounds=self.rounds * bool(latest),
            size=self.size // PLANNERS_GROWTH,
            latest=latest,
        )

    def next_cell(self, size: int, seed: int, sibling: int, margin: str | None) -> Cell:
        named = self.cell.attack
        own_seed = int(digest([seed, named.label, self.rounds, sibling])[:8], 16) % MAX_SEED
        wanted = {self.sized_by: size, "seed": seed if self.plans else own_seed, "margin": margin}
        known = {key: value for key, value in wanted.items() if key in type(named.attack).model_fields}
        return replace(self.cell, attack=named.filled(named.attack.model_copy(update=known)))

    def reassess(self, drop: float, before: float, others: float, multiple_before: float | None) -> None:
        """After a round, from the drops of its best, of its best `before` that, and of the best of the `others`.

        A first round shows no rate, so a second is expected to add a little, unless it has only equalled the others.
        """
        leading_drop = max(drop, others)
        gain = max(drop - before, 0) if self.rounds > 1 else min(_FIRST_GAIN * drop, abs(drop - others))
        is_gaining = gain > _GAIN * leading_drop and gain > 0
        is_in_the_running = is_gaining and drop + _ROUNDS_AHEAD * gain >= _LEVEL * leading_drop
        if self.multiple > 1:
            descent = math.log((multiple_before or self.facts["highest_multiple"]) / self.multiple)
            is_gaining |= descent > _DESCENT
            is_in_the_running |= descent > _DESCENT and (1 + _ROUNDS_AHEAD) * descent >= math.log(self.multiple)
        self.idle = 0 if is_gaining else self.idle + 1
        waning = 1 / min(1 + self.idle, 8)
        if is_in_the_running:
            self.promise = _IN_THE_RUNNING if self.rounds > 1 or self.multiple > 1 else _LEADING
        elif self.idle and _LEVEL * drop > others and not self.plans:
            # No other search confirms that this is the limit, and a round's gain is easily lost in its noise.
            self.promise = _IN_THE_RUNNING * waning
        else:
            self.promise = (_LEADING if drop >= _LEVEL * leading_drop > 0 else 1) * waning**2
        if abs(drop - others) <= _GAIN * leading_drop:
            self.last_gain = 0
        elif self.rounds > 1 or not self.plans:
            self.last_gain = gain if self.rounds > 1 else min(gain, self.facts.get("late_gain", 0))

    def revive(self) -> None:
        """A planner whose guide has learned something has another turn, with the same work."""
        self.promise, self.idle, self.size = max(self.promise, 1), 0, self.size // PLANNERS_GROWTH
