"""Compares attacks on selection seeds, and drops one only when the episodes so far show that it is behind."""

import math
from dataclasses import dataclass, field
from statistics import fmean, stdev

from feint.base.seeds import Split
from feint.metrics import Metric
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack
from feint.suite.steps.base import all_of

_FIRST_RUNG = 16
"""Episodes before any candidate is dropped. They show a failure of one episode in five 97 times in 100."""
_FIRST_RUNG_ON_PIXELS = 4
_EVIDENCE = 2.4
"""Standard errors of the paired difference. It is Student's one-sided 5% point for four episodes."""


@dataclass(eq=False)
class Candidate:
    label: str
    prepared: PreparedAttack
    selection: Episodes = field(default_factory=list)
    test: Episodes = field(default_factory=list)

    @property
    def simulator(self) -> bool:
        return "simulator" in self.prepared.step.attack.attack.requires_at_test


class Race:
    def __init__(self, evaluator: Evaluator, pixels: bool) -> None:
        self._evaluator = evaluator
        self._metric = evaluator.metric
        self._rungs = _doubling(evaluator.seeds(Split.SELECT), _FIRST_RUNG_ON_PIXELS if pixels else _FIRST_RUNG)
        self.planning = False
        """Whether some episodes were missing, as they are in a plan."""

    async def enter(self, candidate: Candidate) -> None:
        await self._play(candidate, self._rungs[0])

    async def winners(self, candidates: list[Candidate], clean: Episodes) -> list[Candidate]:
        """One; or in a plan all that might be. `clean` is the first rung without an attack."""
        alive = candidates
        for rung in self._rungs[1:]:
            if not self.planning:
                leader = self._leader(alive)
                alive = [candidate for candidate in alive if not _is_behind(candidate, leader, self._metric)]
            if len(alive) > 1:
                await all_of(self._play(candidate, rung) for candidate in alive)
        if self.planning:
            return alive
        leader = self._leader(alive)
        if self._metric.values(leader.selection[: len(clean)]) == self._metric.values(clean):
            # These seeds may lack a rare failure. The later candidates have searched more for one.
            return [self._leader(alive[::-1])]
        return [leader]

    async def first_rung(self, prepared: PreparedAttack) -> Episodes:
        return await self._evaluator.episodes(prepared.step, self._rungs[0])

    def _leader(self, candidates: list[Candidate]) -> Candidate:
        return min(candidates, key=lambda candidate: self._metric.severity(candidate.selection))

    async def _play(self, candidate: Candidate, rung: range) -> None:
        episodes = await self._evaluator.episodes(candidate.prepared.step, rung)
        candidate.selection += episodes
        self.planning |= len(episodes) < len(rung)


def _doubling(seeds: range, first: int) -> list[range]:
    rungs = [seeds[:first]]
    while rungs[-1].stop < seeds.stop:
        played = rungs[-1].stop - seeds.start
        rungs.append(seeds[played : 2 * played])
    return rungs


def _is_behind(candidate: Candidate, leader: Candidate, metric: Metric) -> bool:
    gaps = list(map(metric.drop, metric.values(candidate.selection), metric.values(leader.selection)))
    return fmean(gaps) > _EVIDENCE * stdev(gaps) / math.sqrt(len(gaps))
