"""What the defences in training share: a threat that grows, and an attacker among the learner's environments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from feint.attacks import SingleAttack
from feint.base.errors import InputError, located
from feint.base.seeds import PooledNoise
from feint.base.settings import NonNegative, Probability, Settings
from feint.learning.descent import seeded
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import MAX_STEPS, units_of
from feint.threat import NormName, Threat
from feint.threat.ball import Ball
from feint.threat.surface import rounds_away
from feint.training.base import Training
from feint.training.defenses.refitting import attacker_from, check_usable, product_of
from feint.victims.inspection import Traits
from feint.victims.policy import Policy

IterationHook = Callable[[int], None]
"""Is told the steps so far before each iteration, and sets that iteration up."""


class Hardening(Settings):
    eps: NonNegative
    """The budget to train against, in the units of a threat's."""
    norm: NormName = "linf"
    """Of that budget."""
    ramp: Probability = 0.3
    """The share of `steps` over which ε rises from 0."""
    wait: Probability = 0
    """The share of `steps` before it starts to rise, in which the policy learns its task."""
    judge: SingleAttack | None = None
    """The attack of the evaluations, by which the best checkpoint is kept: `pgd` unless given."""

    def check(self, pixels: bool, traits: Traits) -> None:
        if pixels and rounds_away(self.eps):
            raise InputError("`eps` is under one grey level, which rounding would erase; give 1/255 or more")
        if self.wait + self.ramp > 1:
            raise InputError("`wait` and `ramp` add up to more than 1, so ε would never be reached; lower one")
        if self.judge:
            with located("judge"):
                check_usable(self.judge, traits.offers)

    def threat(self, progress: float = 1) -> Threat:
        risen = (progress - self.wait) / self.ramp if self.ramp else float(progress >= self.wait)
        return Threat(norm=self.norm, eps=self.eps * min(max(risen, 0), 1))

    def arena(self, training: Training, policy: Policy, steps: int) -> Arena:
        return Arena([policy], training.env, self.threat(steps / training.steps), "greedy", MAX_STEPS, units_of(policy))

    def judging(self, training: Training, policy: Policy) -> Attacker:
        """Fitted afresh, if it learns, at the whole budget."""
        attack = (self.judge or SingleAttack("pgd")).sized(training.pixels, training.traits().offers).attack
        arena = self.arena(training, policy, training.steps)
        return attacker_from(attack, product_of(attack, arena), arena)

    def iteration_hook(self, training: Training, trainer: Any, kept: dict[str, Any]) -> IterationHook:
        """What it writes into `kept`, as arrays and plain values, is there again after a resume."""
        raise NotImplementedError


@dataclass
class ObservationAttack:
    """Attacks a share of the observations, with random draws that leave the learner's own alone."""

    arena: Arena
    attacker: Attacker
    share: float
    seed: tuple[int, ...]
    calls: int = 0

    def __call__(self, seen: np.ndarray, ages: np.ndarray) -> np.ndarray:
        self.calls += 1
        arena = self.arena
        observation = torch.as_tensor(seen).float()
        discrete = not arena.spaces[1].shape
        with seeded(*self.seed, self.calls) as rng, torch.enable_grad():
            ball = Ball(arena.threat, arena.surface, observation)
            scene = Scene.still(arena.models[0], ball, observation, PooledNoise(len(seen), rng), discrete)
            rows = np.flatnonzero(rng.random(len(seen)) < self.share).tolist()
            proposal = replace(scene, ages=torch.as_tensor(ages)).on_rows(rows, self.attacker.propose)
        delivered, _ = Ball(arena.threat, arena.surface, observation, exact=True).deliver(proposal.detach())
        return delivered.numpy().astype(seen.dtype)
