"""Learns a `PushValue` from the trees of searches on fitting seeds, each of which is guided by what is known so far."""

import copy
import math
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.guide import Guide, PushValue
from feint.attacks.beam.known_failures import KnownFailures
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import SEEDS, Level, Plan, Search, run_together
from feint.attacks.beam.student import PREFIX, SideBySide, StudentPolicy
from feint.attacks.collection import first_seed
from feint.learning.descent import Descent, rows_from, seeded
from feint.learning.stage import Monitor, Product
from feint.learning.value import fit_with_target
from feint.rollout import collect
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import EpisodeTotals

_FEWEST_STEPS_A_ROUND = 12_000
_MORE_ROUNDS = 0.4
"""That only go on learning. Critics differ much from round to round, so it pays to have more to choose from."""
_WIDTH, _SCOUTING_WIDTH = 16, 8
_SCOUTS = (2, 0.9, 0.9, 0.9, 0.9, 0.9)
"""How far each scout of a round may go, in lengths of the worst episode so far."""
_KEPT_FAILURES = 8
_DISCOUNT = 0.987
"""For each step."""
_SEARCHING_SHARE = 0.75
_FEWEST_TRIED, _MOST_TRIED, _TRIALS = 2, 12, 34
"""Episodes in a trial, and about how many trials share the rest of the steps."""
_FINALISTS = 4


class _Schedule(NamedTuple):
    rounds: int
    """The most that search."""
    width: int
    """Of the critic."""
    updates: int
    """The most in a round."""
    batch: int
    learning_rate: float
    tau: float
    bounded: bool
    """Whether a target is at most the worst return that the tree holds after its edge. A failure then reaches the
    first steps at once, and not by one step for each backup."""


_USUAL = _Schedule(rounds=10, width=128, updates=1500, batch=256, learning_rate=3e-3, tau=0.03, bounded=False)
_TINY = _Schedule(rounds=7, width=64, updates=350, batch=128, learning_rate=1e-2, tau=0.1, bounded=True)


class _Edges(NamedTuple):
    features: Tensor
    pushes: Tensor
    gained: Tensor
    going: Tensor
    reached: Tensor
    bound: Tensor


class _Entrant(NamedTuple):
    student: StudentPolicy
    is_late: bool
    seeds: list[int]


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
        self._schedule = _TINY if arena.is_tiny and pushes.listed is not None else _USUAL
        self._rng = np.random.default_rng(seed)
        self._seeds: Iterator[int] = count(first_seed(seed))
        self._stepper = arena.stepper()
        self._edges: list[tuple[np.ndarray, ...]] = []
        self._best: Plan | None = None
        self._failures: list[Plan] = []
        self._simulated = self._tried_on = 0

    def run(self, steps: int, monitor: Monitor) -> Product:
        """The guide as it ends, and the student that did most harm."""
        self._steps_a_trial = (1 - _SEARCHING_SHARE) * steps / _TRIALS
        with closing(self._stepper):
            trials = self._rounds(_SEARCHING_SHARE * steps, monitor)
            leader = _ranked(trials)[0]
            openings = (torch.as_tensor(failure.pushes) for failure in self._failures)
            students = [StudentPolicy(leader.student.critic, self._pushes, self._arena, each) for each in openings]
            trials += self._tried([_Entrant(student, leader.is_late, self._new_seeds(1)) for student in students])
            seeds = self._new_seeds(3)
            finals = self._tried([_Entrant(each.student, each.is_late, seeds) for each in _ranked(trials)[:_FINALISTS]])
        best = _ranked(finals)[0]
        earlier = min(trial.merit for trial in (*finals, *trials) if not trial.is_late)
        facts = {"simulated_steps": self._simulated, "late_gain": max(earlier - best.merit, 0)}
        return Product(self._guide.state_dict() | best.student.state_dict(prefix=PREFIX), facts)

    def _rounds(self, steps: float, monitor: Monitor) -> list[_Trial]:
        """Each leaves a student. Those are tried as soon as they fill a batch."""
        searching = int(np.clip(steps // _FEWEST_STEPS_A_ROUND, 1, self._schedule.rounds))
        rounds = searching + int(_MORE_ROUNDS * searching)
        trials: list[_Trial] = []
        untried: list[_Entrant] = []
        for number in range(1, rounds + 1):
            if number <= searching:
                self._explore(steps / searching)
            student = StudentPolicy(self._learn(), self._pushes, self._arena)
            untried.append(_Entrant(student, number > searching * 3 // 4 > 0, self._new_seeds(1)))
            if len(untried) == self._pushes.at_once or number == rounds:
                for trial in self._tried(untried):
                    trials.append(trial)
                    monitor.log(len(trials), {"victim_return": trial.merit})
                untried = []
            monitor.report(number / rounds)
        return trials

    def _explore(self, steps: float) -> None:
        """One search refines the failures that are known. Then scouts, which ignore them, look for others.

        Many narrow searches find more than one wide one, whose states all come to descend from the same few.
        """
        end = self._simulated + steps
        refining = Search(self._pushes, self._guide, _WIDTH, self._rng, steps / 2)
        if self._best is None and self._pushes.reach:
            # One search in the fit sees the episode out, even after it has found an early failure.
            refining.reach, refining.spare_steps = self._pushes.reach, math.inf
        waiting = [refining]
        unbiased = Guide(self._arena, self._guide.value, self._guide.critic)
        for reach in _SCOUTS:
            if self._best is None or len(waiting) == self._pushes.at_once:
                self._run(waiting)
                waiting = []
            assert self._best
            horizon = reach * len(self._best.pushes) * self._pushes.hold
            left = end - self._simulated - sum(search.most_steps for search in waiting)
            if (work := min(_SCOUTING_WIDTH * self._pushes.branches * horizon, left)) > 0:
                waiting.append(Search(self._pushes, unbiased, _SCOUTING_WIDTH, self._rng, work))
        if waiting:
            self._run(waiting)

    def _note(self, plan: Plan) -> None:
        if self._best is None or (not plan.ended, plan.earned) < (not self._best.ended, self._best.earned):
            self._best = plan
        if plan.ended == "terminated" and len(plan.pushes) > 1:
            self._failures = sorted([*self._failures, plan], key=lambda each: each.earned)[:_KEPT_FAILURES]
            self._guide.failures = KnownFailures.of([each[:3] for each in self._failures])

    def _run(self, searches: list[Search]) -> None:
        """Each from a start of its own."""
        seeds = list(islice(self._seeds, len(searches)))
        self._stepper.reset(seeds)
        run_together(searches, self._stepper.branch(range(len(seeds)), seeds))
        for search in searches:
            self._simulated += search.simulated
            self._edges.append(_edges_of(search.levels, _DISCOUNT**self._pushes.hold))
            self._note(search.plan)

    def _learn(self) -> PushValue:
        """Fitted Q-iteration on every edge so far. A state that has a low value counts as a loss already."""
        edges = _Edges(*(torch.as_tensor(np.concatenate(part)).float() for part in zip(*self._edges, strict=True)))
        schedule = self._schedule
        cost = edges.gained
        if self._guide.value:
            cost = cost + edges.going * self._guide.value.values(edges.reached)
        discount = _DISCOUNT**self._pushes.hold
        if self._guide.critic is None:
            with seeded(self._seed):
                self._guide.critic = PushValue(edges.features.shape[1], schedule.width, self._pushes)
            self._guide.critic.standard.observe(edges.features)
            spread = max(float(cost.std(correction=0)), 0.2 * abs(float(cost.mean())), 1e-6)
            self._guide.critic.returns.mean.copy_(cost.mean() / (1 - discount))
            self._guide.critic.returns.gain.fill_((1 - discount) ** 0.5 / spread)
        critic = self._guide.critic = copy.deepcopy(self._guide.critic)

        def losses(rows: Tensor, target: PushValue) -> dict[str, Tensor]:
            wanted = cost[rows] + discount * edges.going[rows] * target(edges.reached[rows])
            if schedule.bounded:
                wanted = wanted.minimum(edges.bound[rows])
            return {"value": critic.loss(critic(edges.features[rows], edges.pushes[rows]), wanted)}

        updates = min(len(cost) // 4 + 1, schedule.updates)
        descent = Descent(updates, schedule.learning_rate, int(self._rng.integers(SEEDS)))
        fit_with_target(critic, losses, descent, schedule.tau, rows_from(len(cost), schedule.batch))
        return critic

    def _new_seeds(self, trials: int) -> list[int]:
        assert self._best
        length = len(self._best.pushes) * self._pushes.hold
        self._tried_on = self._tried_on or int(np.clip(self._steps_a_trial / length, _FEWEST_TRIED, _MOST_TRIED))
        return list(islice(self._seeds, trials * self._tried_on))

    def _tried(self, entrants: list[_Entrant]) -> list[_Trial]:
        """They have equally many seeds."""
        trials = []
        for start in range(0, len(entrants), self._pushes.at_once):
            group = entrants[start : start + self._pushes.at_once]
            each = len(group[0].seeds)
            students = SideBySide([entrant.student for entrant in group], each, self._pushes, self._arena)
            episodes = self._played(students, [seed for entrant in group for seed in entrant.seeds])
            self._simulated += sum(episode["length"] for episode in episodes)
            for place, (student, is_late, _) in enumerate(group):
                own = episodes[place * each : (place + 1) * each]
                trials.append(_Trial(self._arena.metric.severity(own), is_late, student))
        return trials

    def _played(self, students: SideBySide, seeds: list[int]) -> list[dict[str, Any]]:
        totals = EpisodeTotals(seeds, self._arena.metric)
        self._stepper.reset(seeds)
        for _, transition in collect(self._stepper, students.propose):
            totals.record(transition, 0)
        return totals.rows()


def _edges_of(levels: list[Level], discount: float) -> tuple[np.ndarray, ...]:
    """The parts of `_Edges`, for one search's tree."""
    starts = np.concatenate([above.features[level.parents] for above, level in pairwise(levels)])
    _, pushes, gained, ended, reached = map(np.concatenate, zip(*levels[1:], strict=True))
    # What follows a time limit is not known, and a state does not show how near that is.
    known = np.isin(ended, ("", "terminated")) | (len(levels) == 2)
    return tuple(part[known] for part in (starts, pushes, gained, ended == "", reached, _bounds(levels, discount)))


def _bounds(levels: list[Level], discount: float) -> np.ndarray:
    """For each edge, the least that the victim earns on a path through it that terminates. Infinite if none does."""
    bounds = []
    later = np.full(len(levels[-1].gained), np.inf)
    for above, level in reversed(list(pairwise(levels))):
        bounds.append(level.gained + discount * np.where(level.ended == "terminated", 0, later))
        later = np.full(len(above.gained), np.inf)
        np.minimum.at(later, level.parents, bounds[-1])
    return np.concatenate(bounds[::-1])


def _ranked(trials: list[_Trial]) -> list[_Trial]:
    return sorted(trials, key=lambda trial: trial.severity)
