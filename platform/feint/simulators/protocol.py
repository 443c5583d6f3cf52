"""What the stepper knows of a simulator: a batch of episodes, with one row for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from torch import Tensor

from feint.base.trees import Tree


class Outcome(NamedTuple):
    """Of one step. Each part has a row for each episode."""

    observation: Tree
    """Of an episode that has ended, its last."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    won: np.ndarray
    """1 or 0 where the environment itself says so, and else NaN. A reward never stands for a win."""
    infos: Sequence[dict[str, Any]]


class Simulator(Protocol):
    """It begins with no rows. Nothing resets by itself: the caller drops the rows that have ended with `keep`."""

    def join(self, seeds: Sequence[int]) -> Tree:
        """Resets a new row for each seed, after those that are running. Returns their first observations."""

    def step(self, actions: Tensor) -> Outcome:
        """Of all rows. `actions` is on the CPU."""

    def keep(self, rows: Sequence[int]) -> None:
        """Goes on with these rows, in this order. A row that is named again is copied, with its random draws."""

    def restore(self, source: Self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        """Becomes copies of these rows of `source`, whose random draws from now on come from `seeds`."""

    def change(self, function: Callable[..., None], rows: Sequence[int], *values: np.ndarray) -> None:
        """Calls `function` with the environment of each of these rows, and with that row's part of each value."""

    def close(self) -> None: ...
