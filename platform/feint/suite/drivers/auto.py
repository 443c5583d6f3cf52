"""The driver of `auto`: a race of the attacks that react, the planners, and what the suite's other cells found."""

import math
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any

from feint.attacks.auto import Auto, Circumstance, Entry
from feint.base.seeds import Split
from feint.metrics import Metric
from feint.suite.drivers import masking
from feint.suite.drivers.attack import AttackDriver, Borrow, Choice
from feint.suite.drivers.consistency import borrowed_label
from feint.suite.drivers.evaluator import Evaluator, PreparedAttack, per_step
from feint.suite.drivers.race import Candidate, Race
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.evaluate import Evaluate, FittedDetector

_MOSTLY = 0.5
_STILL_FALLING = 0.05
"""Of the drop, gained by the last part of the winner's work."""


class Field:
    """The candidates of one cell. One that fails fails the cell: the best of the rest could overstate robustness."""

    def __init__(
        self, evaluator: Evaluator, cell: Cell, auto: Auto, seeds: range, detectors: tuple[FittedDetector, ...]
    ) -> None:
        self._evaluator, self._cell, self._auto = evaluator, cell, auto
        self._seeds, self._detectors = seeds, detectors
        self._race = Race(evaluator, cell.victim.pixels)
        self._floor = evaluator.metric.floor if auto.floor is None else auto.floor
        self.candidates: list[Candidate] = []

    async def finalists(self) -> list[Candidate]:
        """With their test episodes: no attack, the winner of the race, every planner, and any that was at the floor.

        A planner's selection episodes would cost as much as its test episodes, so it plays only those.
        """
        first, *later = self._auto.tiers
        clean = Candidate("none", PreparedAttack(self._evaluator.unattacked(self._cell)))
        await self._add(first)
        groups = later if self._floor is not None else [[entry for tier in later for entry in tier]]
        for group in groups:
            if not await self._at_floor():
                await self._add(group)
        reactive = [candidate for candidate in self.candidates if not candidate.simulator]
        winners = await self._race.winners(reactive, await self._race.first_rung(clean.prepared))
        await all_of(map(self._test, [*winners, clean]))
        return [
            *winners,
            clean,
            *(each for each in self.candidates if each.simulator or (each.test and each not in winners)),
        ]

    async def _add(self, entries: list[Entry]) -> None:
        flat = self._flat()
        pixels = self._cell.victim.pixels
        offers = self._cell.offers - ({"gradients"} if flat > _MOSTLY else set())
        wanted = [entry.attack for entry in entries if entry.only <= _circumstances(self._cell, offers)]
        cells = [replace(self._cell, attack=named.sized(pixels, offers)) for named in wanted]
        useful = [cell for cell in cells if not (flat == 1 and "gradients" in cell.requires)]
        self.candidates += await all_of(self._enter(cell) for cell in useful if not cell.why_not_applicable())

    async def _enter(self, cell: Cell) -> Candidate:
        candidate = Candidate(cell.attack.label, await self._evaluator.prepare(cell))
        await (self._test(candidate) if candidate.simulator else self._race.enter(candidate))
        return candidate

    async def _test(self, candidate: Candidate) -> None:
        step = replace(candidate.prepared.step, detectors=self._detectors)
        candidate.test = await self._evaluator.episodes(step, self._seeds)

    async def _at_floor(self) -> bool:
        """Only a floor that is proven counts: there is no budget, the metric has one, or the user has stated it.

        An attack must get there on the selection seeds, and then on the test seeds too.
        """
        if self._cell.threat and self._cell.threat.eps == 0:
            return True
        if self._floor is None or self._race.planning:
            return False
        metric = self._evaluator.metric
        played = [each for each in self.candidates if each.selection or each.test]
        leader = min(played, key=lambda each: metric.severity(each.selection or each.test))
        if metric.mean(leader.selection or leader.test) != self._floor:
            return False
        await self._test(leader)
        return bool(leader.test) and metric.mean(leader.test) == self._floor

    def _probe(self, kind: str) -> Candidate | None:
        """The candidate that declares this `masking_probe`."""
        return next((each for each in self.candidates if each.prepared.step.attack.attack.masking_probe == kind), None)

    def _flat(self) -> float:
        """The share of steps at which the gradient was zero, or NaN if that is not known."""
        probe = self._probe("gradients")
        if probe is None or not probe.selection or not self._cell.threat or self._cell.threat.eps == 0:
            return math.nan
        return per_step(probe.selection, "zero_gradient")

    def masking_warnings(self) -> list[str]:
        flat = self._flat()
        by_gradients = self._probe("gradients")
        by_queries = self._probe("queries")
        if by_gradients is None or math.isnan(flat) or self._race.planning:
            return []
        if flat > masking.FLAT_SHARE:
            return [
                f"the gradient of {by_gradients.label} was zero at {flat:.0%} of steps, so the gradients are masked"
            ]
        if by_queries is None:
            return []
        both = min(len(by_gradients.selection), len(by_queries.selection))
        return [masking.OUTDONE] if masking.outdone(by_gradients.selection[:both], by_queries.selection[:both]) else []


@dataclass
class AutoDriver(AttackDriver):
    auto: Auto

    def settings(self, step: Evaluate) -> dict[str, Any]:
        """They are the same whichever candidate wins."""
        return self.evaluator.template(self.cell).setup | {
            "selection_episodes": len(self.evaluator.seeds(Split.SELECT)),
            "candidates": [entry.attack.identity() for tier in self.auto.tiers for entry in tier],
        }

    async def choose(self, seeds: range, detectors: tuple[FittedDetector, ...], borrow: Borrow | None) -> Choice:
        field = Field(self.evaluator, self.cell, self.auto, seeds, detectors)
        finalists = await field.finalists()
        winner, clean = finalists[:2]
        if any(len(candidate.test) < len(seeds) for candidate in finalists):
            return Choice(winner.prepared, winner.label)
        for candidate, origin in await borrow() if borrow else ():
            if self.auto.simulator or not candidate.simulator:
                finalists.append(replace(candidate, label=borrowed_label(candidate.label, origin, self.cell)))
        metric = self.evaluator.metric
        worst = _worst(finalists, metric)
        warnings = field.masking_warnings()
        if "gradients" not in self.cell.offers and self.cell.threat and self.cell.threat.channel == "observation":
            warnings.append("the policy has no gradients, so only attacks that need none ran")
        if worst is clean:
            left = metric.mean(winner.test)
            side = "above" if metric.worse == "low" else "below"
            warnings.append(f"{winner.label} did best and left {left:.4g}, which is {side} the clean {metric.name}")
        elif _late_gain(worst) > _STILL_FALLING * metric.drop(metric.mean(clean.test), metric.mean(worst.test)) > 0:
            moving = "falling" if metric.worse == "low" else "rising"
            if metric.mean(worst.test) != metric.floor:
                warnings.append(f"the {metric.name} was still {moving} when the work of {worst.label} ran out")
        reactive = _worst([candidate for candidate in finalists if not candidate.simulator], metric)
        return Choice(worst.prepared, worst.label, field.candidates, warnings, reactive)


def _circumstances(cell: Cell, offers: Set[str]) -> set[Circumstance]:
    assert cell.threat
    holding: dict[Circumstance, bool] = {
        "pixels": cell.victim.pixels,
        "vectors": not cell.victim.pixels,
        "the victim": not cell.substitutes,
        "varying": not cell.threat.is_constant,
        "stated limits": not cell.threat.is_plain or cell.threat.change is not None,
        "no gradients": "gradients" not in offers or cell.only_queries or cell.threat.channel != "observation",
    }
    return {name for name, holds in holding.items() if holds}


def _worst(candidates: list[Candidate], metric: Metric) -> Candidate:
    return metric.worst(candidates, lambda candidate: metric.mean(candidate.test))


def _late_gain(candidate: Candidate) -> float:
    """In its fit, or in the search of an average episode."""
    searching = sum(episode.get("late_gain", 0) * episode["length"] for episode in candidate.test)
    return candidate.prepared.facts.get("late_gain", searching / len(candidate.test))


def attack_driver(evaluator: Evaluator, cell: Cell) -> AttackDriver:
    settings = cell.attack.attack
    return AutoDriver(evaluator, cell, settings) if isinstance(settings, Auto) else AttackDriver(evaluator, cell)
