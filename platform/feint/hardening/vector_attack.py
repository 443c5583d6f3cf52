"""Attacks a library's own vector environment, which no stepper plays."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from feint.base.seeds import PooledNoise
from feint.base.trees import tree_map
from feint.learning.descent import seeded
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat.channels.base import Delivery
from feint.threat.enforcer import Enforcer, ThreatState

LastStep: TypeAlias = tuple[Delivery, ThreatState]
"""The environment keeps it, since episodes outlast an attack."""


class VectorAttack:
    """Attacks a share of the observations, with random draws that leave the learner's own alone."""

    def __init__(self, arena: Arena, attacker: Attacker, share: float, seed: tuple[int, ...]) -> None:
        self._policy = arena.models[0]
        self._discrete = not arena.spaces[1].shape
        self._enforcer = Enforcer(arena.channel)
        self._attacker = attacker
        self._share = share
        self._seed = seed
        self.calls = 0

    def __call__(self, clean: np.ndarray, ages: np.ndarray, last: LastStep | None) -> tuple[np.ndarray, LastStep]:
        """What the learner is shown, from raw observations and the steps that their episodes have played."""
        self.calls += 1
        enforcer = self._enforcer
        seen, state = self._unattacked(torch.as_tensor(clean).float(), ages, last)
        with seeded(*self._seed, self.calls) as rng, torch.enable_grad():
            noise = PooledNoise(len(seen), rng)
            scene = Scene.still(self._policy, enforcer.ball(seen, state), seen, noise, self._discrete)
            scene = replace(scene, ages=torch.as_tensor(ages), threat_state=enforcer.summary(state))
            rows = np.flatnonzero(rng.random(len(seen)) < self._share).tolist()
            wanted = scene.on_rows(rows, self._attacker.propose).detach()
        proposal, state = enforcer.held(wanted, state)
        delivery = enforcer.sense(seen, proposal, state, ages, None)
        return delivery.observation.numpy().astype(clean.dtype), (delivery, state)

    def _unattacked(self, clean: Tensor, ages: np.ndarray, last: LastStep | None) -> tuple[Tensor, ThreatState]:
        """An episode that goes on keeps its bias, and its older frames as they were delivered."""
        opening = clean, self._enforcer.opening(clean)
        if last is None:
            return opening
        delivery, state = last
        no_action = torch.empty(0)
        following = self._enforcer.following(clean, delivery, no_action, no_action, state)

        def by_age(first: Tensor, later: Tensor) -> Tensor:
            return first.where(torch.as_tensor(ages == 0).view(-1, *[1] * (first.ndim - 1)), later)

        return tree_map(by_age, opening, following)
