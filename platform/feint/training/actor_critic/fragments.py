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
            "over": (np.arange(len(piece) + 1) == len(piece)) & piece.is_terminated,
        }
        for piece in pieces
    ]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


@torch.no_grad()
def retrace(rows: Any, values: Tensor, q_values: Tensor, traces: Tensor, gamma: float) -> Tensor:
    """The target for the action of each played row, or 0. With Q = V and traces of 1 it is the n-step return."""
    played, over = rows["played"].bool(), rows["over"].bool()
    pieces = (~played).cumsum(0)
    trajectories = Trajectories(pieces[played], rows["rewards"][played], over.roll(-1)[played])
    last_values = values[~played & ~over & played.roll(1)]
    targets = trajectories.retrace(values[played], q_values[played], gamma, traces[played], last_values)
    return torch.zeros_like(values).masked_scatter(played, targets)


def advantage_loss(rows: Any, distribution: Any, values: Tensor, gamma: float, entropy: float) -> Tensor:
    advantage = retrace(rows, values, values, torch.ones_like(values), gamma) - values
    gain = distribution.logp(rows["actions"]) * advantage.detach() + entropy * distribution.entropy()
    return (0.5 * advantage.square() - gain)[rows["played"].bool()].mean()
