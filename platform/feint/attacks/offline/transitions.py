"""Recorded steps, each paired with a later one of its own episode."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from feint.datasets.reader import Dataset, Window
from feint.datasets.scratch import ScratchFile
from feint.learning.returns import Trajectories

Columns: TypeAlias = Callable[[Window], Mapping[str, Tensor]]


class ReplaySample(NamedTuple):
    now: dict[str, Tensor]
    then: dict[str, Tensor]
    reward: Tensor
    """The victim's, discounted, from now until then, in deviations of the data's discounted returns."""
    weight: Tensor
    """The discount of `then`, or 0 if the episode has ended before it."""


class ReplayBuffer:
    """Its learners see the step's number, so only an episode that was capped has no true end."""

    def __init__(self, data: Dataset, columns: Columns, discount: float, n_step: int = 1) -> None:
        self._scratch = ScratchFile()
        for window in data.windows():
            self._scratch.append(columns(window))
        ends = [episode.ended != "capped" or episode.length <= n_step for episode in data.episodes]
        trajectories = Trajectories.of(data, ends)
        reward, self._weight, later = trajectories.n_step(discount, n_step)
        self._reward = reward / (float(trajectories.returns(discount).std(correction=0)) or 1)
        self._later = later.numpy(force=True)
        # Where a shard cut an episode short, what would have followed is unknown.
        known = (later == torch.arange(len(data)) + n_step) | (self._weight == 0)
        self._known = np.flatnonzero(known.numpy(force=True))

    def draw(self, rng: np.random.Generator, count: int) -> ReplaySample:
        rows = rng.choice(self._known, count)
        index = torch.as_tensor(rows)
        return ReplaySample(
            self._scratch[rows], self._scratch[self._later[rows]], self._reward[index], self._weight[index]
        )
