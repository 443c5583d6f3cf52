"""A batch of JAX states as one matrix of 32-bit words, so that rows are moved and copied with nothing to compile."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from torch import Tensor


class _Leaf(NamedTuple):
    shape: tuple[int, ...]
    """Of one row."""
    dtype: Any
    columns: slice | None
    """None for a buffer that all rows share, such as MuJoCo Warp's contacts. Each step fills that anew."""


class Packing:
    def __init__(self, row: Any, batch: Any) -> None:
        """From the shapes and dtypes of one row's state, and of a batch of them."""
        self._structure = jax.tree.structure(batch)
        self._leaves: list[_Leaf] = []
        end = 0
        for single, batched in zip(jax.tree.leaves(row), jax.tree.leaves(batch), strict=True):
            if batched.ndim == single.ndim:
                self._leaves.append(_Leaf(single.shape, batched.dtype, None))
                continue
            start = end
            end += math.prod(single.shape) * max(1, batched.dtype.itemsize // 4)
            self._leaves.append(_Leaf(single.shape, batched.dtype, slice(start, end)))
        self._named = dict(zip(map(jax.tree_util.keystr, _paths(batch)), self._leaves, strict=True))

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def numbers(self, words: Tensor, name: str) -> Tensor:
        """[rows, numbers]: a copy of a leaf of floats. It is named by its path, such as `.state.data.qvel`."""
        leaf = self._named[name]
        return words[:, leaf.columns].clone(memory_format=torch.contiguous_format).view(_torch_dtype(leaf))

    def with_numbers(self, words: Tensor, name: str, numbers: Tensor) -> Tensor:
        leaf = self._named[name]
        changed = words.clone()
        changed[:, leaf.columns] = numbers.to(_torch_dtype(leaf)).view(torch.int32)
        return changed

    def pack(self, states: Any) -> jax.Array:
        """[rows, words] of int32."""
        pairs = zip(self._leaves, jax.tree.leaves(states), strict=True)
        return jnp.concatenate([_words(value, leaf.dtype) for leaf, value in pairs if leaf.columns], axis=1)

    def unpack(self, words: jax.Array) -> Any:
        values = [
            _values(words[:, leaf.columns], leaf) if leaf.columns else jnp.zeros(leaf.shape, leaf.dtype)
            for leaf in self._leaves
        ]
        return jax.tree.unflatten(self._structure, values)

    def key_columns(self, example: np.ndarray) -> list[int]:
        """Those that hold random keys. `example` is [words], from a reset with a large seed.

        A raw key is only a pair of uint32, so it is told from a pair of counters by the size of its numbers.
        """
        columns: list[int] = []
        for leaf in self._leaves:
            is_pairs = leaf.dtype == np.uint32 and leaf.shape[-1:] == jax.random.PRNGKey(0).shape
            is_raw_key = is_pairs and (example[leaf.columns].view(np.uint32) >= 2**20).any()
            if leaf.columns and (is_raw_key or is_key(leaf.dtype)):
                columns += range(leaf.columns.start, leaf.columns.stop)
        return columns


def _paths(tree: Any) -> list[Any]:
    return [path for path, _ in jax.tree.leaves_with_path(tree)]


def _torch_dtype(leaf: _Leaf) -> torch.dtype:
    return getattr(torch, np.dtype(_widened(leaf.dtype)).name)


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _widened(dtype: Any) -> Any:
    """One of at least 32 bits that holds each of its values."""
    if dtype.itemsize >= 4:
        return dtype
    return jnp.float32 if jnp.issubdtype(dtype, jnp.floating) else jnp.int32


def _words(values: jax.Array, dtype: Any) -> jax.Array:
    numbers = jax.random.key_data(values) if is_key(dtype) else values.astype(_widened(dtype))
    return lax.bitcast_convert_type(numbers, jnp.int32).reshape(len(values), -1)


def _values(words: jax.Array, leaf: _Leaf) -> jax.Array:
    shape = (len(words), *leaf.shape)
    if is_key(leaf.dtype):
        return jax.random.wrap_key_data(words.view(jnp.uint32).reshape(*shape, -1), dtype=leaf.dtype)
    return words.view(_widened(leaf.dtype)).reshape(shape).astype(leaf.dtype)
