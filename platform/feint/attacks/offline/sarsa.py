"""Robust Sarsa: fit a smooth Q-function to the victim, then move its action to where that is lowest."""

from collections.abc import Set
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.gradient import Steps
from feint.attacks.needs import Need
from feint.attacks.offline.base import Offline, QLearner
from feint.attacks.offline.transitions import ReplaySample
from feint.attacks.optimisers import from_clean, slope_of
from feint.base.settings import NonNegative
from feint.datasets.reader import Window
from feint.learning.encoders import ActionCode
from feint.learning.value import ValueNetwork
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene


class RobustSarsa(Offline):
    """Zhang et al.: minimise Q(s, π(s + δ)), where Q is learned from the victim's play and kept smooth."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients"})
    n_step: ClassVar[int] = 10
    tau: ClassVar[float] = 0.05
    seconds_per_update: ClassVar[float] = 6e-3

    steps: Steps = 10
    """Gradient steps for each observation."""
    radius: NonNegative = 0.1
    """For continuous actions, on [−1, 1], the L∞ ball in which Q should change little."""
    smoothness: NonNegative = 1.0
    """The weight of the square of that change."""

    @property
    def passes(self) -> int:
        return self.steps

    def learner(self, arena: Arena, inputs: int) -> QLearner:
        return Sarsa(arena, inputs, self)


class Sarsa(QLearner):
    def __init__(self, arena: Arena, inputs: int, attack: RobustSarsa) -> None:
        """For discrete actions, Q is a value plus an advantage for each one chosen."""
        code = ActionCode(arena.spaces[1])
        slopes, action_inputs = (code.size, 0) if code.choices else (0, code.size)
        super().__init__(arena, ValueNetwork(inputs, attack.width, slopes=slopes, action_inputs=action_inputs))
        self._attack = attack
        self._code = code

    def describe(self, window: Window) -> Tensor:
        return self._code(window["action"])

    def losses(self, batch: ReplaySample, target: Self) -> dict[str, Tensor]:
        [critic] = self.critics
        wanted = batch.reward + batch.weight * target.critics[0](batch.then["state"], batch.then["action"])
        state = batch.now["state"]
        action = batch.now["action"].requires_grad_()
        q = critic(state, action)
        losses = {"td": critic.loss(q, wanted)}
        if not self._code.choices:
            steepest = torch.autograd.grad(q.sum(), action, retain_graph=True)[0].sign()
            nearby = critic(state, action + self._attack.radius * steepest)
            losses["smoothness"] = self._attack.smoothness * critic.loss(nearby, q)
        return losses

    def propose(self, scene: Scene) -> Tensor:
        # Q is always given the true state. Given the perturbed one, it would steer the other way.
        state = self.features(scene)
        [critic] = self.critics

        def lower_q(clean: Any, attacked: Any) -> Tensor:
            held = attacked.mean + (attacked.greedy() - attacked.mean).detach()
            return -critic(state, self._code(held))

        objective = objectives.along(-1e3 * critic.terms(state)[1]) if self._code.choices else lower_q
        return from_clean(scene, slope_of(scene, objective), self._attack.steps)
