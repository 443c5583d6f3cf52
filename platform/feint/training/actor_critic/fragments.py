"""Pieces of episodes as one table of rows, and the returns along them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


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


def retrace(rows: Any, values: Tensor, q_values: Tensor, traces: Tensor, gamma: float) -> Tensor:
    """Munos et al.'s target for the action of each played row. With Q = V and traces of 1 it is the n-step return."""
    columns = (rows["rewards"], rows["played"], rows["over"], values, q_values, traces)
    targets, later = [], 0.0
    for reward, played, over, value, q, trace in reversed(list(zip(*(x.tolist() for x in columns), strict=True))):
        targets.append(reward + gamma * later if played else 0.0)
        later = trace * (targets[-1] - q) + value if played else value * (not over)
    return torch.tensor(targets[::-1], device=values.device)


def advantage_loss(rows: Any, distribution: Any, values: Tensor, gamma: float, entropy: float) -> Tensor:
    advantage = retrace(rows, values, values, torch.ones_like(values), gamma) - values
    gain = distribution.logp(rows["actions"]) * advantage.detach() + entropy * distribution.entropy()
    return (0.5 * advantage.square() - gain)[rows["played"].bool()].mean()
