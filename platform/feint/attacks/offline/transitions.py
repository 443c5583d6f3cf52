"""Recorded steps, each paired with a later one of its own episode."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from feint.datasets.reader import Dataset, Window
from feint.datasets.scratch import ScratchFile

Columns: TypeAlias = Callable[[Window], Mapping[str, Tensor]]


class Batch(NamedTuple):
    now: dict[str, Tensor]
    then: dict[str, Tensor]
    reward: Tensor
    """The victim's, discounted, from now until then, in deviations of the data's discounted returns."""
    weight: Tensor
    """The discount of `then`, or 0 if the episode has ended before it."""


class Transitions:
    def __init__(self, data: Dataset, scratch: ScratchFile, columns: Columns, discount: float, reach: int) -> None:
        self._scratch = scratch
        parts = []
        for index, (episode, rewards) in enumerate(zip(data.episodes, data.rewards(), strict=True)):
            for window in data.blocks(index):
                scratch.append(columns(window))
            earned = rewards.numpy(force=True)
            onward = lfilter([1], [1, -discount], earned[::-1])[::-1]
            later = np.arange(episode.length) + reach
            inside = later < episode.length
            later = later.clip(max=episode.length - 1)
            weight = discount**reach * inside
            # Where a shard cut an episode short, what would have followed is unknown.
            known = inside | (episode.ended != "capped") | (episode.length <= reach)
            parts.append((onward, onward - weight * onward[later], weight, data.starts[index] + later, known))
        onward, reward, self._weight, self._later, known = map(np.concatenate, zip(*parts, strict=True))
        self._reward = reward / (onward.std() or 1)
        self._known = np.flatnonzero(known)

    def draw(self, rng: np.random.Generator, count: int) -> Batch:
        rows = rng.choice(self._known, count)
        numbers = (torch.as_tensor(column[rows]).float() for column in (self._reward, self._weight))
        return Batch(self._scratch[rows], self._scratch[self._later[rows]], *numbers)


@contextmanager
def transitions_of(data: Dataset, columns: Columns, discount: float, reach: int = 1) -> Iterator[Transitions]:
    with tempfile.TemporaryFile() as file:
        yield Transitions(data, ScratchFile(file), columns, discount, reach)
