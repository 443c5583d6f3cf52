"""Seed ranges that cannot overlap, and random streams that cannot disturb each other."""

import copy
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.base.settings import Whole

MAX_SEED = 100_000_000
MAX_EPISODES = 1_000_000
Seed = Annotated[Whole, Field(le=MAX_SEED)]


class Split(IntEnum):
    """The first seed of each range. They lie further apart than `MAX_SEED + MAX_EPISODES`."""

    TEST = 0
    SELECT = 500_000_000
    FIT = 1_000_000_000

    def seeds(self, seed: int, episodes: int) -> range:
        return range(self + seed, self + seed + episodes)


class Stream(IntEnum):
    POLICY = 1
    ATTACK = 2
    COPY = 3
    DEFENSE = 4
    SAMPLE = 5


class _LazyGenerator:
    """Seeding one costs more than a step of a simple task, and most are never drawn from."""

    def __init__(self, stream: Stream, seed: int) -> None:
        self._entropy = [stream, seed]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._entropy)


class Noise:
    """One generator for each episode, so that its draws do not depend on which others share its batch."""

    def __init__(self, seeds: Sequence[int], stream: Stream) -> None:
        self._stream, self._generators = stream, list[_LazyGenerator]()
        self.join(seeds)

    def join(self, seeds: Sequence[int]) -> None:
        self._generators += [_LazyGenerator(self._stream, seed) for seed in seeds]

    def keep(self, rows: Sequence[int]) -> None:
        self._generators = [self._generators[row] for row in rows]

    def only(self, rows: Sequence[int]) -> "Noise":
        """The very generators of these rows: a draw from it advances them here too."""
        part = copy.copy(self)
        part.keep(rows)
        return part

    def uniform(self, *shape: int) -> Tensor:
        """[batch, *shape] on [0, 1)."""
        return torch.as_tensor(np.array([each.rng.random(shape, np.float32) for each in self._generators]))

    def normal(self, *shape: int) -> Tensor:
        """[batch, *shape], standard normal."""
        return torch.as_tensor(np.array([each.rng.standard_normal(shape, np.float32) for each in self._generators]))


class PooledNoise(Noise):
    """One generator for all rows, for a batch whose rows are no episodes."""

    def __init__(self, rows: int, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = len(rows)

    def uniform(self, *shape: int) -> Tensor:
        return torch.as_tensor(self._rng.random((self._rows, *shape), np.float32))

    def normal(self, *shape: int) -> Tensor:
        return torch.as_tensor(self._rng.standard_normal((self._rows, *shape), np.float32))
