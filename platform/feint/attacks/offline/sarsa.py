"""Robust Sarsa: fit a smooth Q-function to the victim, then move its action to where that is lowest."""

from collections.abc import Set
from typing import Any, ClassVar

import torch
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.gradient import Steps
from feint.attacks.needs import Need
from feint.attacks.offline.base import Learner, Offline
from feint.attacks.offline.transitions import Batch
from feint.attacks.optimisers import from_clean, slope_of
from feint.base.settings import NonNegative
from feint.datasets.reader import Window
from feint.learning.encoders import ActionCode, mlp
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene


class RobustSarsa(Offline):
    """Zhang et al.: minimise Q(s, π(s + δ)), where Q is learned from the victim's play and kept smooth."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients"})
    reach: ClassVar[int] = 10
    trailing: ClassVar[float] = 0.05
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

    def learner(self, arena: Arena, inputs: int) -> Learner:
        return Sarsa(arena, inputs, self)


class Sarsa(Learner):
    def __init__(self, arena: Arena, inputs: int, attack: RobustSarsa) -> None:
        super().__init__(arena, inputs)
        code = ActionCode(arena.spaces[1])
        self._attack = attack
        self._code = code
        sizes = (inputs, 1 + code.size) if code.choices else (inputs + code.size, 1)
        self.network = mlp(sizes[0], attack.width, attack.width, sizes[1])

    def q(self, state: Tensor, action: Tensor) -> Tensor:
        """For discrete actions: a value, plus an advantage for each one chosen."""
        if not self._code.choices:
            return self.network(torch.cat([state, action], -1)).squeeze(-1)
        outputs = self.network(state)
        return outputs[:, 0] + (outputs[:, 1:] * action).sum(-1)

    def describe(self, window: Window) -> Tensor:
        return self._code(window["action"])

    def losses(self, batch: Batch, target: Any) -> dict[str, Tensor]:
        wanted = batch.reward + batch.weight * target.q(self.standard(batch.then["state"]), batch.then["action"])
        state = self.standard(batch.now["state"])
        action = batch.now["action"].requires_grad_()
        q = self.q(state, action)
        losses = {"td": (q - wanted).square().mean()}
        if not self._code.choices:
            steepest = torch.autograd.grad(q.sum(), action, retain_graph=True)[0].sign()
            change = self.q(state, action + self._attack.radius * steepest) - q
            losses["smoothness"] = self._attack.smoothness * change.square().mean()
        return losses

    def propose(self, scene: Scene) -> Tensor:
        # Q is always given the true state. Given the perturbed one, it would steer the other way.
        state = self.state(scene)

        def lower_q(clean: Any, attacked: Any) -> Tensor:
            held = attacked.mean + (attacked.greedy() - attacked.mean).detach()
            return -self.q(state, self._code(held))

        objective = objectives.along(-1e3 * self.network(state)[:, 1:]) if self._code.choices else lower_q
        return from_clean(scene, slope_of(scene, objective), self._attack.steps)
