"""Runs a function of small tensors as generated NumPy, gradients included.

On a small network, torch's dispatch and autograd cost several times the arithmetic. So a function that is called at
every time step is run once more while its operations are recorded, and the record is written out as straight-line
NumPy for a batch of any size. That needs no compiler. Whatever cannot be recorded goes on running in torch.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, tree_map
from feint.victims.graph.recording import record
from feint.victims.graph.tracing.code import Compiled
from feint.victims.graph.tracing.operators import ROWS, compiled

PATIENCE = 8
"""Calls before the trace, which a short episode would not repay."""
_LARGEST_ROW = 2048
"""Past this many numbers in an input's row, the arithmetic outweighs the dispatch."""
_LOG = logging.getLogger(__name__)
_enabled = ContextVar("tracing", default=True)


@contextmanager
def untraced() -> Iterator[None]:
    """All in torch, which rounds a little differently."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)


class Traced:
    """A function of trees of [batch, ...] tensors, which treats each row by itself and returns such a tree.

    All else that it reads, such as weights, must stay as it is for the life of this object.
    """

    def __init__(self, function: Callable[..., Tree]) -> None:
        self.function = function
        self.program: Compiled | None = None
        self._signature: list[tuple[object, ...]] = []
        self._calls = 0

    @property
    def stays_in_torch(self) -> bool:
        return self._calls >= PATIENCE and self.program is None

    def __call__(self, *inputs: Tree) -> Tree:
        if self.program:
            arrays = _arrays(inputs)
            if self._signature_of(arrays) == self._signature:
                return self.program(arrays)
        result = self.function(*inputs)
        self._calls += 1
        if self._calls == PATIENCE and is_worth_tracing(inputs):
            self.program = self._checked_program(inputs, result)
        return result

    def _checked_program(self, inputs: tuple[Tree, ...], expected: Tree) -> Compiled | None:
        """None unless it gives what torch has just given."""
        try:
            self._signature = self._signature_of(_arrays(inputs))
            program = self._compiled(inputs)
            found = program(_arrays(inputs))
            agrees = all(map(_close, _tensors((found,)), _tensors((expected,))))
        except Exception:
            _LOG.debug("%s stays in torch", self.function, exc_info=True)
            return None
        return program if agrees else None

    def _compiled(self, inputs: tuple[Tree, ...]) -> Compiled:
        rows = torch.arange(ROWS) % len(_tensors(inputs)[0])
        samples = tree_map(lambda leaf: leaf.detach()[rows], inputs)
        return compiled(record(self.function, samples), _tensors(samples))

    def _signature_of(self, arrays: list[np.ndarray]) -> list[tuple[object, ...]]:
        return [(array.shape[1:], array.dtype) for array in arrays]


class TracedWhole(Traced):
    """A function of batches of one size, such as the gradient of a loss. It may mix rows, and its weights may change.

    They must change in place. The trace serves from the first call on, so that a resumed fit rounds as it did before.
    """

    def __call__(self, *inputs: Tree) -> Tree:
        if not self._calls:
            self._calls = PATIENCE
            result = self.function(*inputs)
            self.program = self._checked_program(inputs, result) if is_worth_tracing(inputs) else None
            if not self.program:
                return result
        return super().__call__(*inputs)

    def _compiled(self, inputs: tuple[Tree, ...]) -> Compiled:
        return compiled(record(self.function, inputs), _tensors(inputs), whole=True)

    def _signature_of(self, arrays: list[np.ndarray]) -> list[tuple[object, ...]]:
        return [(array.shape, array.dtype) for array in arrays]


def is_worth_tracing(inputs: tuple[Tree, ...]) -> bool:
    small = all(leaf.is_cpu and leaf[0].numel() <= _LARGEST_ROW for leaf in _tensors(inputs))
    return small and _enabled.get()


def _tensors(trees: tuple[Tree, ...]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for tree in trees:
        if type(tree) is Tensor:
            tensors.append(tree)
        elif tree is not None:
            tensors += leaves(tree).values()
    return tensors


def _arrays(trees: tuple[Tree, ...]) -> list[np.ndarray]:
    return [(tensor.detach() if tensor.requires_grad else tensor).numpy() for tensor in _tensors(trees)]


def _close(found: Tensor, expected: Tensor) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    return torch.allclose(found.double(), expected.detach().double(), rtol=1e-3, atol=1e-5, equal_nan=True)
