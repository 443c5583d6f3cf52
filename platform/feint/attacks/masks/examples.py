"""The recorded steps on which masks are trained, and what the attacks that train them share."""

from collections.abc import Set
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import CLEAN, Collection
from feint.attacks.learned import LearnedAttack
from feint.attacks.masks.trainer import MaskTraining
from feint.attacks.needs import Need
from feint.base.settings import Positive, Whole
from feint.base.trees import Tree, leaves, paths, tree_map
from feint.datasets.reader import Dataset, as_played
from feint.datasets.scratch import ScratchFile
from feint.learning.jitter import jittered
from feint.learning.replay import replay
from feint.learning.stage import Product
from feint.rollout.arena import Arena
from feint.threat.ball import Ball
from feint.victims.actions import Actions


class Batch(NamedTuple):
    observation: Tree
    memories: tuple[Tree, ...]
    """Each model's."""

    def repeated(self, times: int) -> "Batch":
        """All of it once for each mask, one mask's rows after another's."""
        return Batch(*tree_map(lambda x: torch.cat([x] * times), tuple(self)))


class Examples:
    def __init__(self, data: Dataset | None) -> None:
        assert data is not None
        self._data = data
        self._scratch = ScratchFile()
        models = data.arena.models
        self.ball = Ball(data.arena.threat, data.arena.surface, as_played(data.window(0, 0, 1).seen))
        self._memories = paths(tuple(model.initial_memory(1) for model in models))
        variances = torch.zeros(len(models))
        for window, readings in replay(data):
            memories = leaves(tuple(reading.memory for reading in readings))
            self._scratch.append({"reward": window["reward"], **memories})
            variances += torch.stack([reading.variance() for reading in readings])
        self.spreads = (variances / len(data)).sqrt().clamp_min(1e-8).tolist()
        """For each model, the usual deviation among the logits of one step."""

    def __len__(self) -> int:
        return len(self._data)

    def at(self, steps: np.ndarray) -> Batch:
        places = map(self._data.locate, steps.tolist())
        rows = self._scratch[steps]
        seen = [self._data.window(episode, start, start + 1).clean for episode, start in places]
        observation = as_played(tree_map(lambda *parts: torch.cat(parts), *seen))
        return Batch(observation, tree_map(rows.__getitem__, self._memories))

    def close(self) -> None:
        self._scratch.close()


class Universal(MaskTraining, LearnedAttack):
    needs: ClassVar[Set[Need]] = frozenset({"gradients"})

    data: Collection = Collection()
    """The observations to train on: 10,000 steps of clean play, unless given."""
    temperature: Positive | None = None
    """Divides logits and Q-values, whose gaps are small. Unless given, their usual spread within a step."""
    jitter: Annotated[Whole, Field(le=16)] | None = None
    """Pixels by which an attacked image is shifted at random in training: 1 with substitutes, else 0."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update={"data": self.data.sized(pixels, offers, CLEAN | {"steps": 10_000})})

    def collection(self) -> Collection:
        return self.data

    def opinions(self, batch: Batch, arena: Arena, rng: np.random.Generator) -> list[Actions]:
        reach = int(arena.threat.access != "white_box") if self.jitter is None else self.jitter
        return [
            model(jittered(batch.observation, arena, reach, rng), tree_map(torch.clone, memory)).actions
            for model, memory in zip(arena.models, batch.memories, strict=True)
        ]


def product_of(masks: Tensor, ball: Ball, **facts: object) -> Product:
    """As they will be delivered, with the shape in which the report can draw them."""
    masks = ball.rounded(masks)
    picture = ball.picture and list(ball.picture)
    return Product({"masks": masks}, {"energy": float(masks.norm(dim=-1).max()), "picture": picture, **facts})
