"""The attacks that a policy is fine-tuned against, and how it stands against them."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam import Student
from feint.attacks.offset import Offset
from feint.base.seeds import MAX_SEED, Noise, Split, Stream
from feint.hardening.director import Director
from feint.learning.stage import Fitting, fitted_here
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_CLEAN, _RANDOM, _DIRECTED, _FIRST_FOUND = range(4)
_CLEAN_SHARE, _RANDOM_SHARE, _DIRECTED_SHARE = 0.1, 0.2, 0.45
"""Of the training episodes. The others meet attacks that were found."""
_ACTIVE = 4
"""How many of those are in use in one round."""
_EPISODES_EACH = 6
_JITTER = 0.3
_MOST_LESSONS = 600_000
"""Simulated steps for `student`."""
_FINAL_ATTACKS = 16
_TOLERATED_LOSS = 0.1


class Outcome(NamedTuple):
    """Means over selection seeds, under one attack or none. The worst for the policy sorts first."""

    earned: float
    """It differs between two policies even where the metric is flat."""
    metric: float


class Standing(NamedTuple):
    clean: Outcome
    attacked: Outcome
    worst_episode: float = math.nan
    """Its metric, under any of the attacks."""

    @property
    def score(self) -> float:
        return self.clean.earned + self.attacked.earned

    def keeps_clean(self, original: "Standing") -> bool:
        """Whether little was lost without an attack, beside what the attacks took from the original."""
        at_stake = original.clean.earned - original.attacked.earned
        return original.clean.earned - self.clean.earned <= _TOLERATED_LOSS * at_stake


class Opponents:
    """Each episode meets no attack, a random constant one, the director, or one that was found. None has a memory."""

    KINDS = _FIRST_FOUND + _ACTIVE

    def __init__(
        self, arena: Arena, found: Sequence[Attacker], director: Director | None, steps: int, seed: int
    ) -> None:
        self._arena = arena
        self._director = director
        self._found = list(found)
        self._active: list[Attacker] = []
        self._steps = steps
        self._rng = np.random.default_rng(seed)

    def challenge(self) -> Standing:
        """Searches for new attacks on the policy as it is now, and keeps in use those that do it most harm."""
        self._found += self._searched(self._steps // 2)
        candidates = list(dict.fromkeys([*self._active, *self._found[-2:], *self._some_older()]))
        (clean, directed, *attacked), worst_episode = self._outcomes([None, self._director, *candidates])
        order = np.argsort([outcome.earned for outcome in attacked])
        self._active = [candidates[index] for index in order[:_ACTIVE]]
        return Standing(clean, min(clean, directed, *attacked), worst_episode)

    def final_challenge(self, restorable: bool) -> Standing:
        """Against a longer search, many more of the attacks so far, and `student` if the simulator can be copied.

        `student` finds failures that need well-timed pushes, which `offset` cannot make.
        """
        self._found += self._searched(self._steps)
        candidates = list(dict.fromkeys([*self._active, *self._found[-_FINAL_ATTACKS:]]))
        if restorable and not self._arena.threat.is_constant:
            student = Student(train_steps=min(self._steps, _MOST_LESSONS), steps=1, seed=self._new_seed())
            candidates.append(student.attacker(fitted_here(student, self._arena), self._arena))
        (clean, *attacked), worst_episode = self._outcomes([None, self._director, *candidates])
        return Standing(clean, min(clean, *attacked), worst_episode)

    def kinds(self, count: int) -> np.ndarray:
        """For new episodes."""
        shares = [_CLEAN_SHARE, _RANDOM_SHARE, _DIRECTED_SHARE if self._director else 0]
        shares += [(1 - sum(shares)) / len(self._active)] * len(self._active)
        return self._rng.choice(len(shares), count, p=shares)

    def constants(self, scene: Scene, kinds: np.ndarray, seeds: Sequence[int]) -> Tensor:
        """Each new episode's own. Added to a found attack, it keeps the policy from learning that one by heart."""
        noise = Noise(seeds, Stream.SAMPLE)
        sizes = np.select([kinds == _CLEAN, kinds == _RANDOM], [0, 1], _JITTER)
        directions = scene.ball.norm.direction(noise, scene.ball.shape[1])
        return scene.ball.eps * directions * torch.as_tensor(sizes).float()[:, None]

    def propose(self, scene: Scene, kinds: np.ndarray, constants: Tensor) -> Tensor:
        return scene.ball.project(_proposal(scene, [None, None, self._director, *self._active], kinds)) + constants

    def _new_seed(self) -> int:
        return int(self._rng.integers(MAX_SEED))

    def _some_older(self) -> list[Attacker]:
        older = self._found[:-2]
        return [older[index] for index in self._rng.permutation(len(older))[:3]]

    def _searched(self, steps: int) -> list[Attacker]:
        """Its rounds share the steps."""
        rounds = 1 if self._arena.threat.is_constant else 2
        seed = self._new_seed()
        product = None
        found: list[Attacker] = []
        for number in range(1, rounds + 1):
            search = Offset(rounds=number, train_steps=max(steps // rounds, 1), seed=seed)
            product = search.fit(Fitting(self._arena, earlier=product))
            found.append(search.attacker(product, self._arena))
        return found

    def _outcomes(self, attackers: Sequence[Attacker | None]) -> tuple[list[Outcome], float]:
        """With the metric of the worst episode."""
        kinds = np.repeat(np.arange(len(attackers)), _EPISODES_EACH)
        earned = np.zeros(len(kinds))
        metric = np.zeros(len(kinds))
        with closing(self._arena.stepper()) as stepper:
            stepper.reset(list(Split.SELECT.seeds(0, _EPISODES_EACH)) * len(attackers))
            while stepper.running:
                scene = stepper.scene()
                step = stepper.step(_proposal(scene, attackers, kinds[scene.episodes.tolist()]), compare=False)
                earned[step.episodes] += step.earned
                metric[step.episodes] = step.so_far
        own_episodes = [kinds == kind for kind in range(len(attackers))]
        outcomes = [Outcome(float(earned[own].mean()), float(metric[own].mean())) for own in own_episodes]
        return outcomes, self._arena.metric.worst(metric.tolist(), float)


def _proposal(scene: Scene, attackers: Sequence[Attacker | None], kinds: np.ndarray) -> Tensor:
    """Each row has that of the attacker whose index is its kind."""
    proposal = scene.ball.zeros()
    for kind, attacker in enumerate(attackers):
        rows = kinds == kind
        if attacker is not None and rows.any() and (own := attacker.propose(scene)) is not None:
            proposal[rows] = own[rows]
    return proposal
