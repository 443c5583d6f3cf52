"""The two-stage adversaries: an agent says what the victim should do, and an optimiser makes it."""

from collections.abc import Set
from typing import ClassVar

from gymnasium import spaces
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.adversaries.base import Adversary
from feint.attacks.adversaries.interface import AdversaryInterface, numbers
from feint.attacks.gradient import Steps
from feint.attacks.needs import Need
from feint.attacks.optimisers import from_clean, slope_of
from feint.learning.encoders import ActionCode
from feint.rollout import Forced
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.victims.actions import Discrete


class PAAD(Adversary):
    """Sun et al.: a director learns which way to push the policy, and a gradient step pushes it."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients"})

    steps: Steps = 1
    """Gradient steps for each observation, in training too."""

    @property
    def passes(self) -> int:
        return self.steps

    def interface(self, arena: Arena) -> AdversaryInterface:
        return PushInterface(arena, self.steps)


class TSGE(PAAD):
    """Qiaoben et al., as we read them: learn the worst policy in the game itself, then make the victim imitate it."""

    steps: Steps = 10
    """Gradient steps for each observation. Training takes none."""

    def seconds(self, pixels: bool, models: int) -> float:
        return PAAD(train_steps=self.train_steps).seconds(pixels, 0)

    def interface(self, arena: Arena) -> AdversaryInterface:
        return ImitationInterface(arena, self.steps)


class PushInterface(AdversaryInterface):
    """It chooses a discrete action, or a direction among continuous ones."""

    def __init__(self, arena: Arena, steps: int) -> None:
        super().__init__(arena)
        self._steps = steps
        self._code = ActionCode(arena.spaces[1])
        size, options = self._code.size, self._code.choices
        self.choices = spaces.MultiDiscrete([options] * (size // options)) if options else numbers(size)

    def propose(self, scene: Scene, choice: Tensor) -> Tensor:
        return scene.traced(self._push, choice)

    def _push(self, scene: Scene, choice: Tensor) -> Tensor:
        return from_clean(scene, slope_of(scene, self._objective(scene, choice)), self._steps)

    def _objective(self, scene: Scene, choice: Tensor) -> objectives.Objective:
        return objectives.along(self._code(choice) if self._code.choices else choice)


class ImitationInterface(PushInterface):
    """In training it plays its own actions, so it never learns which of them the budget can force."""

    def training_move(self, scene: Scene, choice: Tensor) -> Forced:
        return Forced(self._action(scene, choice))

    def _objective(self, scene: Scene, choice: Tensor) -> objectives.Objective:
        return objectives.toward(self._action(scene, choice), odds=True)

    def _action(self, scene: Scene, choice: Tensor) -> Tensor:
        clean = scene.models[0].clean.actions
        return (
            objectives.favoured(clean, self._code(choice)) if isinstance(clean, Discrete) else self._code.decode(choice)
        )
