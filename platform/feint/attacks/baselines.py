"""What every real attack must beat."""

from typing import ClassVar

from torch import Tensor

from feint.attacks.base import Attack
from feint.rollout.scene import Scene


class Clean(Attack):
    """No attack. It is part of every run."""

    def propose(self, scene: Scene) -> None:
        return None


class Random(Attack):
    """Noise that spends the whole budget, drawn afresh at each step."""

    aims: ClassVar[bool] = True

    def propose(self, scene: Scene) -> Tensor:
        return scene.ball.at_random(scene.noise)


class Chance(Attack):
    """No attacker: each part of the threat follows its `distribution`."""

    aims: ClassVar[bool] = True

    def propose(self, scene: Scene) -> Tensor:
        return scene.ball.by_chance(scene.noise)
