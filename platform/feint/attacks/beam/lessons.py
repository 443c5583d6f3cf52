"""Learns a `PushValue` from the trees of searches on fitting seeds, each of which is guided by what is known so far."""

import copy
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.guide import Guide, PushValue
from feint.attacks.beam.precedents import Precedents
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import Plan, Search
from feint.attacks.collection import first_seed
from feint.learning.descent import descend, seeded, trail
from feint.learning.features import Features
from feint.learning.stage import Monitor, Product, Unwatched
from feint.metrics import METRIC
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene

_ROUNDS = 10
_MOST_SEARCHES = 6
"""In a round."""
_WIDTH, _SCOUTING_WIDTH = 16, 32
_PRECEDENTS = 8
_DISCOUNT = 0.987
"""For each step."""
_MOST_UPDATES, _BATCH, _TRAILING = 1500, 256, 0.03
_TRIAL_EPISODES = 12
_FINALISTS = 3


class Pupil:
    """Makes the push that its critic rates worst, from the present observation alone."""

    def __init__(self, critic: PushValue, pushes: Pushes, arena: Arena) -> None:
        self.critic, self._pushes, self._features = critic, pushes, Features(arena)

    def propose(self, scene: Scene) -> Tensor:
        with torch.no_grad():
            push = self.critic.worst_push(self._features(scene.observation))
        return self._pushes.propose(scene, push)


class _Transitions(NamedTuple):
    features: Tensor
    pushes: Tensor
    gained: Tensor
    going: Tensor
    reached: Tensor


class _Trial(NamedTuple):
    merit: float
    round: int
    critic: PushValue


class Teacher:
    def __init__(self, arena: Arena, pushes: Pushes, guide: Guide, seed: int) -> None:
        self._arena, self._pushes, self._guide, self._seed = arena, pushes, guide, seed
        self._rng = np.random.default_rng(seed)
        self._seeds: Iterator[int] = count(first_seed(seed))
        self._turns = count()
        self._stepper = arena.stepper()
        self._edges: list[tuple[np.ndarray, ...]] = []
        self._best: Plan | None = None
        self._failures: list[Plan] = []
        self._simulated = 0

    def teach(self, steps: int, monitor: Monitor) -> Product:
        """The guide as it ends, and under `pupil` the critic of the round whose pushes did most harm by themselves."""
        trials = []
        with closing(self._stepper):
            for number in range(1, _ROUNDS + 1):
                self._explore(steps / _ROUNDS)
                critic = copy.deepcopy(self._learn(number))
                trials.append(_Trial(self._tried(critic, list(islice(self._seeds, _TRIAL_EPISODES))), number, critic))
                monitor.log(number, {"victim_return": METRIC.merit(trials[-1].merit)})
                monitor.report(number / _ROUNDS)
        seeds = list(islice(self._seeds, 2 * _TRIAL_EPISODES))
        finals = [trial._replace(merit=self._tried(trial.critic, seeds)) for trial in sorted(trials)[:_FINALISTS]]
        best = min(finals)
        earlier = [trial.merit for trial in (*finals, *trials) if trial.round <= _ROUNDS * 3 // 4]
        facts = {"simulated_steps": self._simulated, "late_gain": max(min(earlier) - best.merit, 0)}
        return Product(self._guide.state_dict() | best.critic.state_dict(prefix="pupil."), facts)

    def _explore(self, steps: float) -> None:
        turns = (self._refine, self._scout, self._correct, self._scout, self._correct)
        end = self._simulated + steps
        for _ in range(_MOST_SEARCHES):
            self._stepper.reset([next(self._seeds)])
            turns[next(self._turns) % len(turns)](steps / 2)
            if self._simulated >= end - steps / 8:
                return

    def _refine(self, work: float) -> None:
        self._note(self._search(self._guide, _WIDTH, work))

    def _scout(self, work: float) -> None:
        """A wide, short search that ignores the precedents, for a failure earlier than any of them."""
        guide = Guide(self._arena, self._guide.outlook, self._guide.critic)
        enough = _SCOUTING_WIDTH * self._pushes.branches * self._best_length * 2 / 3
        self._note(self._search(guide, _SCOUTING_WIDTH, min(enough, work)))

    def _correct(self, work: float) -> None:
        """From a state that the pupil gets into by itself, since it must also know what to do where it has failed."""
        if self._guide.critic:
            pupil = Pupil(self._guide.critic, self._pushes, self._arena)
            for _ in range(self._rng.integers(self._best_length * 3 // 2 + 1)):
                self._stepper.step(pupil.propose(self._stepper.scene()), compare=False)
                self._simulated += 1
                if not self._stepper.running:
                    return
        self._search(self._guide, _WIDTH, min(_WIDTH * self._pushes.branches * self._best_length, work))

    @property
    def _best_length(self) -> int:
        assert self._best
        return len(self._best.pushes) * self._pushes.hold

    def _note(self, plan: Plan) -> None:
        if self._best is None or (not plan.ended, plan.earned) < (not self._best.ended, self._best.earned):
            self._best = plan
        if plan.ended == "terminated" and len(plan.pushes) > 1:
            self._failures = sorted([*self._failures, plan], key=lambda each: each.earned)[:_PRECEDENTS]
            self._guide.precedents = Precedents.of([each[:3] for each in self._failures])

    def _search(self, guide: Guide, width: int, work: float) -> Plan:
        search = Search(self._pushes, guide, width, self._rng)
        plan = search.run(self._stepper.branch([0], [next(self._seeds)]), work)
        self._simulated += search.simulated
        for above, level in pairwise(search.levels):
            # What follows a time limit is not known, and a state does not show how near that is.
            known = np.isin(level.ended, ("", "terminated")) | (len(search.levels) == 2)
            edges = (above.features[level.parents], level.pushes, level.gained, level.ended == "", level.features)
            self._edges.append(tuple(part[known] for part in edges))
        return plan

    def _learn(self, number: int) -> PushValue:
        """Fitted Q-iteration on every edge so far. A state that has a low outlook counts as a loss already."""
        edges = _Transitions(*(torch.as_tensor(np.concatenate(part)).float() for part in zip(*self._edges, strict=True)))
        cost = edges.gained
        if self._guide.outlook:
            with torch.no_grad():
                cost = cost + edges.going * self._guide.outlook(edges.reached)
        discount = _DISCOUNT**self._pushes.hold
        if self._guide.critic is None:
            with seeded(self._seed):
                self._guide.critic = PushValue(edges.features.shape[1], self._pushes)
            self._guide.critic.standard.observe(edges.features)
            self._usual = cost.mean()
            self._unit = max(float(cost.std(correction=0)), 0.2 * abs(float(self._usual)), 1e-6) / (1 - discount) ** 0.5
        critic = self._guide.critic
        target = copy.deepcopy(critic)
        cost = (cost - self._usual) / self._unit
        after_the_end = -self._usual / self._unit / (1 - discount)

        def losses(rng: np.random.Generator) -> dict[str, Tensor]:
            rows = torch.as_tensor(rng.integers(len(cost), size=_BATCH))
            with torch.no_grad():
                onward = target(edges.reached[rows]).where(edges.going[rows] > 0, after_the_end)
            error = critic(edges.features[rows], edges.pushes[rows]) - cost[rows] - discount * onward
            return {"value": error.square().mean()}

        descend(
            critic,
            losses,
            updates=min(len(cost) // 4 + 1, _MOST_UPDATES),
            learning_rate=3e-3 / number**0.5,
            seed=self._seed * _ROUNDS + number,
            monitor=Unwatched(),
            after=lambda: trail(target, critic, _TRAILING),
        )
        return critic

    def _tried(self, critic: PushValue, seeds: list[int]) -> float:
        episodes = play(self._arena.stepper(), Pupil(critic, self._pushes, self._arena), seeds)
        self._simulated += sum(episode["length"] for episode in episodes)
        return METRIC.merit(fmean(METRIC.values(episodes)))
