"""Plays a few rows of a user's batched simulator several ways, to learn what an episode depends on."""

import copy
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from feint.base.trees import leaves, tree_map
from feint.simulators.masks import any_action
from feint.simulators.protocol import Batched

_ROWS, _STEPS = 3, 24


class Batching(NamedTuple):
    """What a plan needs to know of how a simulator plays a batch."""

    is_batched: bool = False
    seeds_each_row: bool = True
    """If not, an episode follows the first seed and the size of its batch."""
    size: int | None = None
    """The most rows, where it has a size of its own."""
    warnings: tuple[str, ...] = ()
    has_twin: bool = False
    """Whether it is one of the few-number tasks that have a twin. More rows then add little to the cost of a step."""


UNBATCHED = Batching()


def try_batches(backend: Batched, name: str) -> Batching:
    """Only one of its simulators is open at a time."""
    seeds = range(min(_ROWS, backend.size or _ROWS))
    first = _played(backend, seeds)
    if not _agree(first, _played(backend, seeds)):
        return Batching(True, False, backend.size)
    warnings = []
    if not _agree(first[:, :1], _played(backend, seeds, others=1)[:, :1]):
        warnings.append(
            f"a row of {name} plays otherwise when the other rows act otherwise, so an attack on one episode reaches "
            "the rest; keep the rows apart, and freeze whatever is computed over all of them"
        )
    rows_differ = not np.array_equal(first[0, 0], first[0, -1])
    if rows_differ and np.array_equal(first[0], _played(backend, range(_ROWS, _ROWS + len(seeds)))[0]):
        warnings.append(
            f"{name} plays the same batch whatever the seed, so attacks are fitted on the test's own starts, and "
            "later batches repeat the first; let its function take `seed`, or seed nothing in it"
        )
    alone = backend.seeds_each_row and not warnings and _agree(first[:, -1:], _played(backend, seeds[-1:]))
    return Batching(True, alone, backend.size, tuple(warnings))


def _played(backend: Batched, seeds: Sequence[int], others: int = 0) -> np.ndarray:
    """[steps, rows, numbers], until an episode ends. `others` changes the random actions of all rows but the first."""
    spaces = [copy.deepcopy(backend.actions) for _ in seeds]
    for row, (space, seed) in enumerate(zip(spaces, seeds, strict=True)):
        space.seed(seed + (1000 * others if row else 0))
    steps = []
    with closing(backend.open()) as simulator:
        seen, reward = simulator.join(seeds), np.zeros(len(seeds))
        for _ in range(_STEPS):
            seen = tree_map(lambda leaf: leaf.numpy(force=True), seen)
            steps.append(np.column_stack([reward, *(leaf.reshape(len(seeds), -1) for leaf in leaves(seen).values())]))
            rows = (tree_map(lambda leaf, row=row: leaf[row], seen) for row in range(len(seeds)))
            outcome = simulator.step(torch.as_tensor(np.array(list(map(any_action, spaces, rows)))))
            if (outcome.terminated | outcome.truncated).any():
                break
            seen, reward = outcome.observation, outcome.reward
    return np.array(steps)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """As far as both go, and but for rounding, which contacts amplify."""
    steps = min(len(first), len(second))
    return np.allclose(first[:steps], second[:steps], rtol=1e-2, atol=1e-3, equal_nan=True)
