"""Pieces of episodes as one table of rows, and the returns along them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.learning.returns import Trajectories


def rows_of(pieces: Sequence[Any]) -> dict[str, np.ndarray]:
    """A piece of T steps gives T + 1 rows. The last is not `played`: it holds the observation to bootstrap from."""

    def padded(values: Any) -> np.ndarray:
        return np.concatenate([values, np.zeros_like(values[:1])])

    tables = [
        {
            "obs": np.asarray(piece.get_observations()),
            "actions": padded(piece.get_actions()),
            "rewards": padded(piece.get_rewards()).astype(np.float32),
            "behaviour": padded(piece.get_extra_model_outputs("action_dist_inputs")),
            "played": np.arange(len(piece) + 1) < len(piece),
            "terminated": (np.arange(len(piece) + 1) == len(piece) - 1) & piece.is_terminated,
            "piece": np.full(len(piece) + 1, number),
        }
        for number, piece in enumerate(pieces)
    ]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


@torch.no_grad()
def retrace(rows: Any, values: Tensor, q_values: Tensor, traces: Tensor, gamma: float) -> Tensor:
    """Munos et al.'s target for the action of each played row. With Q = V and traces of 1 it is the n-step return."""
    steps = Trajectories(rows["piece"], rows["rewards"], rows["terminated"].bool())
    return steps.retrace(values, q_values, gamma, traces * rows["played"], None)
