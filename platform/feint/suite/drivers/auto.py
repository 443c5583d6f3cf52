"""The driver of `auto`: tiers of candidates, raced by successive halving until the return has reached its floor."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean

from feint.attacks.auto import Auto
from feint.base.seeds import Split
from feint.suite.drivers import masking
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack, per_step, returns_of
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of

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
        return fmean(returns_of(self.episodes))


class SuccessiveHalving:
    """A failed candidate fails the cell: the best of the rest could overstate robustness."""

    def __init__(self, evaluator: Evaluator, cell: Cell, auto: Auto) -> None:
        self._evaluator, self._cell, self._auto = evaluator, cell, auto
        self._seeds = seeds = evaluator.seeds(Split.SELECT)
        ends = sorted({0, *(min(max(-(-len(seeds) // part), 2), len(seeds)) for part in (4, 2, 1))})
        self._rungs = [seeds[start:stop] for start, stop in pairwise(ends)]
        self._planning = False
        self.candidates: dict[str, Candidate] = {}
        self.warnings: list[str] = []

    async def winners(self) -> list[Candidate]:
        """One; or in a plan, which lacks the results, all that might be."""
        alive: list[Candidate] = []
        for index, tier in enumerate(self._auto.tiers):
            if alive and (leader := await self._at_floor(alive)):
                return [leader]
            if index == _ONE_STEP_TIERS and self._unmoved():
                break
            cells = (
                replace(self._cell, attack=named.sized(self._cell.victim.pixels, self._cell.offers)) for named in tier
            )
            alive += await all_of(self._enter(cell) for cell in cells if self._applies(cell))
            self.candidates = {candidate.label: candidate for candidate in alive}
            self._suspect()
        for rung in range(1, len(self._rungs)):
            alive = self._best(alive, rung, -(-len(alive) // 2))
            await all_of(self._advance(candidate, rung + 1) for candidate in alive)
        return self._best(alive, len(self._rungs), 1)

    def _applies(self, cell: Cell) -> bool:
        useless = self._flat() == 1 and "gradients" in cell.attack.attack.requires
        return not useless and not cell.why_not_applicable()

    async def _enter(self, cell: Cell) -> Candidate:
        candidate = Candidate(cell.attack.label, await self._evaluator.prepare(cell))
        await self._advance(candidate, 1)
        return candidate

    async def _advance(self, candidate: Candidate, rungs: int) -> None:
        parts = await all_of(
            self._evaluator.episodes(candidate.prepared.step, seeds) for seeds in self._rungs[candidate.rungs : rungs]
        )
        candidate.episodes += [episode for part in parts for episode in part]
        candidate.rungs = max(candidate.rungs, rungs)
        self._planning |= len(candidate.episodes) < sum(map(len, self._rungs[: candidate.rungs]))

    def _best(self, candidates: list[Candidate], rungs: int, count: int) -> list[Candidate]:
        """On the same seeds, although some may have played more. They keep their order, which settles ties."""
        if self._planning:
            return candidates
        played = sum(map(len, self._rungs[:rungs]))
        ranked = sorted(candidates, key=lambda candidate: fmean(returns_of(candidate.episodes[:played])))
        return [candidate for candidate in candidates if any(candidate is kept for kept in ranked[:count])]

    async def _at_floor(self, candidates: list[Candidate]) -> Candidate | None:
        """The floor is the return of random actions or of the victim's least preferred, whichever is lower."""
        steps = (self._evaluator.unattacked(self._cell, play) for play in (None, "random", "worst"))
        yardsticks = await all_of(self._evaluator.episodes(step, self._seeds) for step in steps)
        self._planning |= any(len(episodes) < len(self._seeds) for episodes in yardsticks)
        if self._planning:
            return None
        clean, *floors = (fmean(returns_of(episodes)) for episodes in yardsticks)
        span, (leader,) = clean - min(floors), self._best(candidates, 1, 1)
        # A leader that is far from the floor after the first rung is not worth the other seeds yet.
        if span <= 0 or leader.mean > min(floors) + 10 * _AT_FLOOR * span:
            return None
        await self._advance(leader, len(self._rungs))
        return leader if not self._planning and leader.mean <= min(floors) + _AT_FLOOR * span else None

    def _unmoved(self) -> bool:
        """Whether no candidate changed one action. The later ones force actions with less care, and so cannot."""
        if self._planning or self._cell.victim.action_mode != "greedy" or "pgd" not in self.candidates or self.warnings:
            return False
        episodes = [episode for candidate in self.candidates.values() for episode in candidate.episodes]
        return not per_step(episodes, "flip_rate") and not per_step(episodes, "action_shift")

    def _flat(self) -> float:
        known = "pgd" in self.candidates and not self._planning and self._cell.threat and self._cell.threat.eps > 0
        return per_step(self.candidates["pgd"].episodes, "zero_gradient") if known else math.nan

    def _suspect(self) -> None:
        flat, self.warnings = self._flat(), []
        if flat > masking.FLAT_SHARE:
            self.warnings.append(f"the gradient of pgd was zero at {flat:.0%} of steps, so the gradients are masked")
        elif flat >= 0 and "square" in self.candidates:
            pgd, square = (self.candidates[name].episodes[: len(self._rungs[0])] for name in ("pgd", "square"))
            self.warnings += [masking.OUTDONE] * masking.outdone(pgd, square)
