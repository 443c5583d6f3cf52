"""Learns a `PushValue` from the trees of searches on fitting seeds, each of which is guided by what is known so far."""

import copy
import math
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.guide import Guide, PushValue
from feint.attacks.beam.known_failures import KnownFailures
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import SEEDS, Plan, Search
from feint.attacks.beam.student import PREFIX, StudentPolicy
from feint.attacks.collection import first_seed
from feint.learning.descent import Descent, seeded
from feint.learning.stage import Monitor, Product
from feint.learning.value import fit_with_target
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play

_MOST_ROUNDS, _FEWEST_STEPS_A_ROUND = 10, 2000
_MORE_ROUNDS = 0.4
"""That only go on learning. Critics differ much from round to round, so it pays to have more to choose from."""
_WIDTH, _SCOUTING_WIDTH = 16, 8
_SCOUTS = (2, 0.9, 0.9, 0.9, 0.9, 0.9)
"""How far each scout of a round may go, in lengths of the worst episode so far."""
_KEPT_FAILURES = 8
_DISCOUNT = 0.987
"""For each step."""
_MOST_UPDATES, _BATCH, _TAU = 1500, 256, 0.03
_TRIAL_EPISODES = 12
_FINALISTS = 4


class _Edges(NamedTuple):
    features: Tensor
    pushes: Tensor
    gained: Tensor
    going: Tensor
    reached: Tensor


class _Trial(NamedTuple):
    severity: tuple[float, float]
    is_late: bool
    """Whether it was learned in the last quarter of the searches, or after them."""
    student: StudentPolicy

    @property
    def merit(self) -> float:
        return self.severity[0]


class ExpertIteration:
    def __init__(self, arena: Arena, pushes: Pushes, guide: Guide, seed: int) -> None:
        self._arena, self._pushes, self._guide, self._seed = arena, pushes, guide, seed
        self._rng = np.random.default_rng(seed)
        self._seeds: Iterator[int] = count(first_seed(seed))
        self._stepper = arena.stepper()
        self._edges: list[tuple[np.ndarray, ...]] = []
        self._best: Plan | None = None
        self._failures: list[Plan] = []
        self._simulated = 0

    def run(self, steps: int, monitor: Monitor) -> Product:
        """The guide as it ends, and the student that did most harm."""
        searching = int(np.clip(steps // _FEWEST_STEPS_A_ROUND, 1, _MOST_ROUNDS))
        rounds = searching + int(_MORE_ROUNDS * searching)
        trials = []
        with closing(self._stepper):
            for number in range(1, rounds + 1):
                if number <= searching:
                    self._explore(steps / searching)
                student = StudentPolicy(copy.deepcopy(self._learn()), self._pushes, self._arena)
                trials.append(self._tried(student, number > searching * 3 // 4 > 0, self._new_seeds(1)))
                monitor.log(number, {"victim_return": trials[-1].merit})
                monitor.report(number / rounds)
        leader = _ranked(trials)[0]
        for failure in self._failures:
            student = StudentPolicy(leader.student.critic, self._pushes, self._arena, torch.as_tensor(failure.pushes))
            trials.append(self._tried(student, leader.is_late, self._new_seeds(1)))
        seeds = self._new_seeds(3)
        finals = [self._tried(student, is_late, seeds) for _, is_late, student in _ranked(trials)[:_FINALISTS]]
        best = _ranked(finals)[0]
        earlier = min(trial.merit for trial in (*finals, *trials) if not trial.is_late)
        facts = {"simulated_steps": self._simulated, "late_gain": max(earlier - best.merit, 0)}
        return Product(self._guide.state_dict() | best.student.state_dict(prefix=PREFIX), facts)

    def _explore(self, steps: float) -> None:
        """One search refines the failures that are known. Then scouts, which ignore them, look for others.

        Many narrow searches find more than one wide one, whose states all come to descend from the same few.
        """
        end = self._simulated + steps
        self._note(self._search(self._guide, _WIDTH, steps / 2))
        unbiased = Guide(self._arena, self._guide.value, self._guide.critic)
        for reach in _SCOUTS:
            assert self._best
            horizon = reach * len(self._best.pushes) * self._pushes.hold
            work = min(_SCOUTING_WIDTH * self._pushes.branches * horizon, end - self._simulated)
            if work > 0:
                self._note(self._search(unbiased, _SCOUTING_WIDTH, work))

    def _note(self, plan: Plan) -> None:
        if self._best is None or (not plan.ended, plan.earned) < (not self._best.ended, self._best.earned):
            self._best = plan
        if plan.ended == "terminated" and len(plan.pushes) > 1:
            self._failures = sorted([*self._failures, plan], key=lambda each: each.earned)[:_KEPT_FAILURES]
            self._guide.failures = KnownFailures.of([each[:3] for each in self._failures])

    def _search(self, guide: Guide, width: int, work: float) -> Plan:
        seed = next(self._seeds)
        self._stepper.reset([seed])
        search = Search(self._pushes, guide, width, self._rng)
        reach = 0 if self._best else self._pushes.reach
        if reach:
            # One search in the fit sees the episode out, even after it has found an early failure.
            search.spare_steps = math.inf
        plan = search.run(self._stepper.branch([0], [seed]), work, reach=reach)
        self._simulated += search.simulated
        for above, level in pairwise(search.levels):
            # What follows a time limit is not known, and a state does not show how near that is.
            known = np.isin(level.ended, ("", "terminated")) | (len(search.levels) == 2)
            edges = (above.features[level.parents], level.pushes, level.gained, level.ended == "", level.features)
            self._edges.append(tuple(part[known] for part in edges))
        return plan

    def _learn(self) -> PushValue:
        """Fitted Q-iteration on every edge so far. A state that has a low value counts as a loss already."""
        edges = _Edges(*(torch.as_tensor(np.concatenate(part)).float() for part in zip(*self._edges, strict=True)))
        cost = edges.gained
        if self._guide.value:
            cost = cost + edges.going * self._guide.value.values(edges.reached)
        discount = _DISCOUNT**self._pushes.hold
        if self._guide.critic is None:
            with seeded(self._seed):
                self._guide.critic = PushValue(edges.features.shape[1], self._pushes)
            self._guide.critic.standard.observe(edges.features)
            spread = max(float(cost.std(correction=0)), 0.2 * abs(float(cost.mean())), 1e-6)
            self._guide.critic.returns.mean.copy_(cost.mean() / (1 - discount))
            self._guide.critic.returns.gain.fill_((1 - discount) ** 0.5 / spread)
        critic = self._guide.critic

        def losses(rng: np.random.Generator, target: PushValue) -> dict[str, Tensor]:
            rows = torch.as_tensor(rng.integers(len(cost), size=_BATCH))
            wanted = cost[rows] + discount * edges.going[rows] * target(edges.reached[rows])
            return {"value": critic.loss(critic(edges.features[rows], edges.pushes[rows]), wanted)}

        updates = min(len(cost) // 4 + 1, _MOST_UPDATES)
        fit_with_target(critic, losses, Descent(updates, learning_rate=3e-3, seed=int(self._rng.integers(SEEDS))), _TAU)
        return critic

    def _new_seeds(self, trials: int) -> list[int]:
        return list(islice(self._seeds, trials * _TRIAL_EPISODES))

    def _tried(self, student: StudentPolicy, is_late: bool, seeds: list[int]) -> _Trial:
        episodes = play(self._arena.stepper(), student, seeds)
        self._simulated += sum(episode["length"] for episode in episodes)
        return _Trial(self._arena.metric.severity(episodes), is_late, student)


def _ranked(trials: list[_Trial]) -> list[_Trial]:
    return sorted(trials, key=lambda trial: trial.severity)
