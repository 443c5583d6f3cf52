"""Keeps steps that `collect` yields, for an on-policy learner."""

from typing import Generic, TypeVar

import numpy as np
import torch

from feint.base.trees import tree_map
from feint.learning.returns import Trajectories
from feint.rollout.stepper import Transition

Kept = TypeVar("Kept")


class RolloutBuffer(Generic[Kept]):
    """It is flat: the rows of each step follow those of the step before."""

    def __init__(self) -> None:
        self._kept: list[Kept] = []
        self._outcomes: list[tuple[np.ndarray, ...]] = []

    def add(self, transition: Transition, kept: Kept, rewards: np.ndarray | None = None) -> None:
        """`kept` is any tree of [batch, ...] tensors. The `rewards` are what the victim earned, unless given."""
        self._kept.append(kept)
        self._outcomes.append(
            (transition.episodes, transition.earned if rewards is None else rewards, transition.ended)
        )

    def kept(self) -> Kept:
        """The same tree, of [steps, ...] tensors."""
        joined: Kept = tree_map(lambda *parts: torch.cat(parts), *self._kept)
        return joined

    def trajectories(self, finite_horizon: bool = False) -> Trajectories:
        """With a `finite_horizon`, a time limit is as true an end as any."""
        episodes, rewards, ended = map(np.concatenate, zip(*self._outcomes, strict=True))
        terminated = ended != "" if finite_horizon else ended == "terminated"
        return Trajectories(*map(torch.as_tensor, (episodes, rewards, terminated, ended != "")))
