"""The driver of `auto`: tiers of candidates, raced by successive halving until the metric has reached its floor."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from feint.attacks import NamedAttack
from feint.attacks.auto import Auto
from feint.base.seeds import Split
from feint.metrics import METRIC
from feint.suite.drivers import masking
from feint.suite.drivers.attack import AttackDriver, Choice
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack, per_step
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.evaluate import Evaluate, FittedDetector

_AT_FLOOR = 0.01
"""Of the way from the floor up to the clean return."""
_ONE_STEP_TIERS = 2


@dataclass
class Candidate:
    label: str
    prepared: PreparedAttack
    episodes: Episodes = field(default_factory=list)
    rungs: int = 0

    @property
    def mean(self) -> float:
        return METRIC.mean(self.episodes)


def _rungs_of(seeds: range) -> list[range]:
    """The first quarter, the second, and the last half. The first has two seeds at least."""
    ends = {min(max(math.ceil(len(seeds) / part), 2), len(seeds)) for part in (4, 2, 1)}
    return [seeds[start:stop] for start, stop in pairwise([0, *sorted(ends)])]


class SuccessiveHalving:
    """A failed candidate fails the cell: the best of the rest could overstate robustness."""

    def __init__(self, evaluator: Evaluator, cell: Cell, auto: Auto) -> None:
        self._evaluator = evaluator
        self._cell = cell
        self._auto = auto
        self._seeds = evaluator.seeds(Split.SELECT)
        self._rungs = _rungs_of(self._seeds)
        self._planning = False
        self.candidates: dict[str, Candidate] = {}
        self.warnings: list[str] = []

    async def winners(self) -> list[Candidate]:
        """One; or in a plan, which lacks the results, all that might be."""
        alive: list[Candidate] = []
        for index, tier in enumerate(self._auto.tiers):
            leader = await self._at_floor(alive) if alive else None
            if leader:
                return [leader]
            if index == _ONE_STEP_TIERS and self._unmoved():
                break
            cells = (
                replace(self._cell, attack=named.sized(self._cell.victim.pixels, self._cell.offers)) for named in tier
            )
            alive += await all_of(self._enter(cell) for cell in cells if self._applies(cell))
            self.candidates = {candidate.label: candidate for candidate in alive}
            self._check_masking()
        for rung in range(1, len(self._rungs)):
            alive = self._best(alive, rung, math.ceil(len(alive) / 2))
            await all_of(self._advance(candidate, rung + 1) for candidate in alive)
        return self._best(alive, len(self._rungs), 1)

    def _applies(self, cell: Cell) -> bool:
        useless = self._flat() == 1 and "gradients" in cell.requires
        return not useless and not cell.why_not_applicable()

    async def _enter(self, cell: Cell) -> Candidate:
        candidate = Candidate(cell.attack.label, await self._evaluator.prepare(cell))
        await self._advance(candidate, 1)
        return candidate

    async def _advance(self, candidate: Candidate, rungs: int) -> None:
        step = candidate.prepared.step
        parts = await all_of(self._play(step, seeds) for seeds in self._rungs[candidate.rungs : rungs])
        candidate.episodes += [episode for part in parts for episode in part]
        candidate.rungs = max(candidate.rungs, rungs)
        self._planning |= len(candidate.episodes) < sum(map(len, self._rungs[: candidate.rungs]))

    async def _play(self, step: Evaluate, rung: range) -> Episodes:
        if not self._plays_all_rungs_together(step):
            return await self._evaluator.episodes(step, rung)
        episodes = await self._evaluator.episodes(step, self._seeds)
        return [episode for episode in episodes if episode["seed"] in rung]

    def _plays_all_rungs_together(self, step: Evaluate) -> bool:
        """On a small network in a quick simulator, a batch of ten episodes costs little more than one of three. The
        race sees the same rows either way. One that the store has begun goes on rung by rung."""
        simulates = "simulator" in step.attack.attack.requires
        is_quick = not (step.pixels or simulates or step.user_code.environment)
        begun = step.shard(self._rungs[0], step.label).key in self._evaluator.stored
        return step.divisible and is_quick and len(self._seeds) <= self._evaluator.suite.batch and not begun

    def _best(self, candidates: list[Candidate], rungs: int, count: int) -> list[Candidate]:
        """On the same seeds, although some may have played more. They keep their order, which settles ties."""
        if self._planning:
            return candidates
        played = sum(map(len, self._rungs[:rungs]))
        ranked = sorted(candidates, key=lambda candidate: METRIC.merit(METRIC.mean(candidate.episodes[:played])))
        return [candidate for candidate in candidates if any(candidate is kept for kept in ranked[:count])]

    async def _at_floor(self, candidates: list[Candidate]) -> Candidate | None:
        """The floor is the result of random actions or of the victim's least preferred, whichever is worse."""
        steps = (self._evaluator.unattacked(self._cell, play) for play in (None, "random", "worst"))
        references = await all_of(self._evaluator.episodes(step, self._seeds) for step in steps)
        self._planning |= any(len(episodes) < len(self._seeds) for episodes in references)
        if self._planning:
            return None
        clean, *floors = (METRIC.mean(episodes) for episodes in references)
        floor = METRIC.worst(floors, float)
        span = METRIC.drop(clean, floor)
        (leader,) = self._best(candidates, 1, 1)
        # A leader that is far from the floor after the first rung is not worth the other seeds yet.
        if span <= 0 or METRIC.drop(leader.mean, floor) > 10 * _AT_FLOOR * span:
            return None
        await self._advance(leader, len(self._rungs))
        return leader if not self._planning and METRIC.drop(leader.mean, floor) <= _AT_FLOOR * span else None

    def _probe(self, kind: str) -> Candidate | None:
        """The candidate that declares this `masking_probe`."""
        found = (each for each in self.candidates.values() if each.prepared.step.attack.attack.masking_probe == kind)
        return next(found, None)

    def _unmoved(self) -> bool:
        """Whether no candidate changed one action. The later ones force actions with less care, and so cannot."""
        greedy = self._cell.victim.action_mode == "greedy"
        if self._planning or self.warnings or not greedy or not self._probe("gradients"):
            return False
        episodes = [episode for candidate in self.candidates.values() for episode in candidate.episodes]
        return not per_step(episodes, "flip_rate") and not per_step(episodes, "action_shift")

    def _flat(self) -> float:
        """The share of steps at which the gradient was zero, or NaN if that is not known."""
        probe = self._probe("gradients")
        if probe is None or self._planning or not self._cell.threat or self._cell.threat.eps == 0:
            return math.nan
        return per_step(probe.episodes, "zero_gradient")

    def _check_masking(self) -> None:
        self.warnings = []
        flat = self._flat()
        by_gradients = self._probe("gradients")
        by_queries = self._probe("queries")
        if by_gradients is None or math.isnan(flat):
            return
        first = len(self._rungs[0])
        if flat > masking.FLAT_SHARE:
            self.warnings.append(
                f"the gradient of {by_gradients.label} was zero at {flat:.0%} of steps, so the gradients are masked"
            )
        elif by_queries and masking.outdone(by_gradients.episodes[:first], by_queries.episodes[:first]):
            self.warnings.append(masking.OUTDONE)


@dataclass
class AutoDriver(AttackDriver):
    auto: Auto

    def settings(self, step: Evaluate) -> dict[str, Any]:
        """They are the same whichever candidate wins."""
        return self.evaluator.template(self.cell).setup | {
            "selection_episodes": len(self.evaluator.seeds(Split.SELECT)),
            "candidates": [named.identity() for tier in self.auto.tiers for named in tier],
        }

    async def choose(self, seeds: range, detectors: tuple[FittedDetector, ...]) -> Choice:
        evaluator = self.evaluator
        halving = SuccessiveHalving(evaluator, self.cell, self.auto)
        winners = await halving.winners()
        steps = [replace(winner.prepared.step, detectors=detectors) for winner in winners]
        steps.append(replace(evaluator.unattacked(self.cell), detectors=detectors))
        attacked, *_, clean = await all_of(evaluator.episodes(step, seeds) for step in steps)
        selection = {label: each.mean for label, each in halving.candidates.items() if each.episodes}
        choice = Choice(winners[0].prepared, winners[0].label, selection, halving.warnings)
        if "gradients" not in self.cell.offers:
            choice.warnings.append("the policy has no gradients, so only attacks that need none ran")
        if len(attacked) == len(clean) == len(seeds) and METRIC.drop(METRIC.mean(clean), METRIC.mean(attacked)) < 0:
            # An attacker can always do nothing.
            choice.warnings.append(
                f"{choice.chosen} did best and left {METRIC.mean(attacked):.4g}, which is above the clean {METRIC.name}"
            )
            choice.prepared = await evaluator.prepare(replace(self.cell, attack=NamedAttack("none")))
            choice.chosen = "none"
        return choice


def attack_driver(evaluator: Evaluator, cell: Cell) -> AttackDriver:
    settings = cell.attack.attack
    return AutoDriver(evaluator, cell, settings) if isinstance(settings, Auto) else AttackDriver(evaluator, cell)
