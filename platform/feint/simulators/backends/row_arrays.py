"""The state of a vector environment that keeps it in arrays of NumPy or torch, with an entry for each row."""

import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base.devices import take_rows
from feint.simulators.contents import ATOMS, is_equipment, is_plain

Path: TypeAlias = tuple[Any, ...]
"""The number of a layer, and then the names, keys and indices that lead to a value."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


class RowArrays:
    def __init__(self, axes: Mapping[Path, int]) -> None:
        self.axes = axes
        """Of the rows, in each array that has them."""

    @classmethod
    def found(cls, sizes: Sequence[int], states: Sequence[Mapping[Path, Any]]) -> "RowArrays":
        """From the `values_in` environments of these sizes."""
        axes = {}
        for path in states[0]:
            shapes = [getattr(state.get(path), "shape", ()) for state in states]
            lengths = list(zip(*shapes, strict=False))
            if tuple(sizes) in lengths:
                axes[path] = lengths.index(tuple(sizes))
        return cls(axes)

    def read(self, layers: Sequence[Any], places: np.ndarray) -> dict[Path, Tensor]:
        """Copies, with the rows first."""
        return {path: take_rows(self._view(layers, path), places) for path in self.axes}

    def write(self, layers: Sequence[Any], places: np.ndarray, saved: Mapping[Path, Tensor]) -> None:
        for path, rows in saved.items():
            self._view(layers, path)[places] = rows

    def _view(self, layers: Sequence[Any], path: Path) -> Tensor:
        array = reduce(lambda holder, key: getitem(_parts(holder), key), path, layers)
        return (array if isinstance(array, Tensor) else torch.from_numpy(array)).movedim(self.axes[path], 0)


def values_in(layers: Sequence[Any], others: Sequence[Any]) -> dict[Path, Any]:
    """All that the layers hold, with copies of the arrays. It does not look into `others`.

    Raises `TypeError` for an object whose state cannot be seen.
    """
    apart = {id(layer) for layer in (*layers, *others)}

    def walk(holder: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        parts = _parts(holder)
        for key, value in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            if isinstance(value, Tensor | np.ndarray):
                yield (*path, key), value.detach().cpu().numpy().copy() if isinstance(value, Tensor) else value.copy()
            elif isinstance(value, (*ATOMS, *_GENERATORS)):
                yield (*path, key), value
            elif not (id(value) in apart or _holds_no_episode(value)):
                apart.update([] if isinstance(value, tuple) else [id(value)])
                yield from walk(value, (*path, key))

    return dict(entry for number, layer in enumerate(layers) for entry in walk(layer, (number,)))


def changed(before: Mapping[Path, Any], after: Mapping[Path, Any]) -> set[Path]:
    """Generators and their seeds aside."""
    return {
        path
        for path in before.keys() | after.keys()
        if not isinstance(after.get(path), _GENERATORS)
        and "seed" not in str(path[-1])
        and not (path in before and path in after and _is_same(before[path], after[path]))
    }


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and first.tobytes() == second.tobytes()
    return type(first) is type(second) and (first is second or bool(first == second))


def _holds_no_episode(value: Any) -> bool:
    kind: type = type(value)
    return callable(value) or isinstance(value, gymnasium.Space) or is_equipment(kind)


def _parts(holder: Any) -> Any:
    if isinstance(holder, dict | list | tuple | deque):
        return holder
    kind: type = type(holder)
    if not is_plain(kind) or not hasattr(holder, "__dict__"):
        raise TypeError(f"it holds a {kind.__name__}")
    return vars(holder)
