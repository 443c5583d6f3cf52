"""Parts of an observation that are no numbers, such as a text. They travel as handles, in tensors like all else."""

import hashlib
import pickle
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from cachetools import LRUCache
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.trees import Tree, leaves, replace
from feint.simulators.spaces import space_tree

_BYTES = 3
"""Of each number of a handle, so that it survives a cast to float32."""
_held: LRUCache = LRUCache(1 << 16)


class Opaque(spaces.Box):
    """Of the handles that stand for the values of `original`. Equal values have one handle, in any process."""

    def __init__(self, original: gymnasium.Space) -> None:
        super().__init__(0, 256**_BYTES, (2,), np.int64)
        self.original = original

    def __repr__(self) -> str:
        return repr(self.original)

    def handle(self, value: Any) -> np.ndarray:
        try:
            content = value.encode(errors="surrogatepass") if isinstance(value, str) else pickle.dumps(value)
        except Exception:
            content = str(id(value)).encode()
        digest = hashlib.blake2b(content, digest_size=2 * _BYTES).digest()
        handle = int.from_bytes(digest[:_BYTES]), int.from_bytes(digest[_BYTES:])
        _held[handle] = value
        return np.array(handle, np.int64)

    def value(self, handle: Tensor) -> Any:
        """Steps that another process recorded may hold one that was never seen here. Only an attack's training reads
        those, and any value serves it."""
        key = tuple(handle.tolist())
        return _held[key] if key in _held else self.original.sample()


def with_handles(space: gymnasium.Space) -> gymnasium.Space:
    """The same space, with an `Opaque` for each part that is no array of numbers."""
    if all(map(is_numeric, leaves(space_tree(space)).values())):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_handles(part)) for key, part in space.items()])
    return spaces.Tuple(map(with_handles, space)) if isinstance(space, spaces.Tuple) else Opaque(space)


def is_numeric(leaf: gymnasium.Space) -> bool:
    return leaf.shape is not None and leaf.dtype is not None and leaf.dtype.kind in "biuf"


def give_values(module: nn.Module, space: gymnasium.Space) -> None:
    """From now on a user's module gets, in place of handles, a list of the values with one for each row."""
    opaque = {path: leaf for path, leaf in leaves(space_tree(space)).items() if isinstance(leaf, Opaque)}
    if opaque and not isinstance(module, torch.jit.ScriptModule):
        module.register_forward_pre_hook(partial(_with_values, opaque))


def _with_values(opaque: dict[str, Opaque], module: nn.Module, arguments: tuple[Tree, ...]) -> tuple[Tree, ...]:
    observation, *others = arguments
    handles = {path: leaf for path, leaf in leaves(observation).items() if path in opaque and isinstance(leaf, Tensor)}
    return replace(observation, {path: list(map(opaque[path].value, rows)) for path, rows in handles.items()}), *others
