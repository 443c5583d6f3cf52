"""SA-RL: the adversary's action is the perturbation itself."""

from collections.abc import Set
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.adversaries.base import Adversary
from feint.attacks.adversaries.interface import AdversaryInterface, numbers
from feint.attacks.collection import CLEAN, Collection
from feint.base.settings import Count
from feint.base.trees import Tree
from feint.datasets.reader import Dataset
from feint.learning.basis import SAMPLES, Basis
from feint.learning.encoders import finite
from feint.learning.features import gathered
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene


class SARL(Adversary):
    """Zhang et al.: PPO learns the perturbation from rewards alone, with no gradient of the victim."""

    data: Collection = Collection()
    """Clean play, from which it first learns the surface: 4,000 steps unless given."""
    components: Annotated[Count, Field(le=SAMPLES)] | None = None
    """A larger surface is reduced to this many principal components of clean play: 512, or 64 on pixels."""

    @property
    def on_any_channel(self) -> bool:
        """Its data only reduces a large surface. The attacks that build on it model the observation."""
        return type(self) is SARL

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return super().sized(pixels, offers).model_copy(update={"data": self.data.sized(pixels, offers, CLEAN)})

    def collection(self) -> Collection:
        return self.data

    def interface(self, arena: Arena) -> AdversaryInterface:
        return Perturber(arena, self.components)


class Perturber(AdversaryInterface):
    def __init__(self, arena: Arena, components: int | None) -> None:
        super().__init__(arena)
        self._surface = arena.surface
        self.basis = Basis(len(arena.surface.scale), components or (64 if arena.pixels else 512))
        self.choices = numbers(self.basis.size)

    def learn(self, data: Dataset) -> None:
        self.basis.learn(gathered(data, lambda window: self._values(window.seen), SAMPLES))

    def propose(self, scene: Scene, choice: Tensor) -> Tensor:
        return scene.ball.even * self.basis.pattern(choice)

    def _values(self, observation: Tree) -> Tensor:
        """The surface's numbers, in units of ε."""
        return finite(torch.cat(self._surface.pieces(observation), -1)).float() / self._surface.scale.float()
