"""The numbers that a search chooses at each step, and the proposal that they stand for."""

from collections.abc import Set
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.learned import LearnedAttack
from feint.attacks.optimisers import from_clean, slope_of
from feint.base.settings import Whole
from feint.learning.encoders import ActionCode
from feint.learning.stage import filled
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat import Rules

_GRADIENT_STEPS = 3
"""On a robot they move the action 15% further than one does, and ten would add only 4%."""


class Steering(LearnedAttack):
    """An attack that chooses `Controls`. It works on any channel, with gradients or without."""

    steps: Annotated[Whole, Field(le=1000)] | None = None
    """Gradient steps that move the action in the chosen direction: 3 unless given. With 0, or without gradients, it
    chooses the errors themselves."""

    @property
    def requires_at_test(self) -> Set[str]:
        return {"gradients"} if self.steps else set()

    def why_not_on(self, threat: Rules, discrete_actions: bool) -> str:
        return "" if threat.varies else "needs an error that may change"

    @property
    def passes(self) -> int:
        return self.steps or 0

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        steps = filled(self, {"steps": _GRADIENT_STEPS}) if "gradients" in offers else {"steps": 0}
        return self.model_copy(update=steps)


class Controls:
    """A choice is first a direction for the policy's outputs, which gradient steps on the observation then follow.

    Its other numbers are those of the proposal that no gradient reaches, in even shares of ε. Without gradient steps,
    that is all of them. What does not vary from step to step, such as a mass, is not part of a choice but is `held`.
    """

    def __init__(self, arena: Arena, gradient_steps: int) -> None:
        self._steps = gradient_steps
        varies = arena.channel.varies
        steered = varies & arena.channel.has_gradient & (gradient_steps > 0)
        self.steering = ActionCode(arena.spaces[1]).size * bool(steered.any())
        self.only_steers = bool(steered.all())
        self._steered = torch.tensor(steered)
        self.direct = torch.tensor(np.flatnonzero(varies & ~steered))
        self.lasting = torch.tensor(np.flatnonzero(~varies))
        self.size = self.steering + len(self.direct)

    def propose(self, scene: Scene, choice: Tensor, held: Tensor) -> Tensor:
        """`held` has an entry for every number of a proposal, for each row or for all. A choice is added to it."""
        if self.only_steers:
            return scene.traced(self._followed, choice)
        entries = held.expand(len(choice), -1).index_add(1, self.direct, choice[:, self.steering :])
        proposal = scene.ball.even * entries
        if not self.steering:
            return proposal
        return scene.traced(self._followed, choice[:, : self.steering]).where(self._steered, proposal)

    def _followed(self, scene: Scene, direction: Tensor) -> Tensor:
        return from_clean(scene, slope_of(scene, objectives.along(direction)), self._steps)
