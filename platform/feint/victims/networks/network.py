"""The one shape of call that every network is given."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from feint.base.trees import Tree

Outputs = dict[str, Any]
"""Tensors or torch distributions in the order returned, by name, or else by place."""


class Network(nn.Module):
    """It need only work on a batch of one. Its state is in its own layout, in any containers."""

    initial: Any = None
    """The state at the start of an episode."""
    notices: tuple[str, ...] = ()

    def forward(self, observation: Tree, state: Any) -> tuple[Outputs, Any]:
        raise NotImplementedError


def named_outputs(returned: Any) -> Outputs:
    """The keys of a dict and the fields of a named tuple are names. Anything else is numbered from 1."""
    outputs = {}
    for path, leaf in pytree.tree_leaves_with_path(returned):
        if isinstance(leaf, Tensor | torch.distributions.Distribution):
            name = name_of(path)
            outputs[name if name and name not in outputs else str(len(outputs) + 1)] = leaf
    return outputs


def name_of(path: tuple[Any, ...]) -> str:
    """Of a place in a pytree, or nothing if it has only positions."""
    names = [getattr(entry, "key", getattr(entry, "name", None)) for entry in path]
    if all(name is None for name in names):
        return ""
    return ".".join(str(entry.idx if name is None else name) for name, entry in zip(names, path, strict=True))


def shapes_of(outputs: Outputs) -> str:
    def shape(value: Any) -> str:
        return str(list(value.shape)) if isinstance(value, Tensor) else type(value).__name__

    return ", ".join(f"{name}: {shape(value)}" for name, value in outputs.items())


def close(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> bool:
    """The tolerance is a share of the largest number, leaving out the scores that stand for illegal actions."""
    if found.shape != expected.shape:
        return False
    if not expected.numel():
        return True
    found, expected = found.detach().double(), expected.detach().double()
    largest = float(expected.where(expected.abs() < 1e6, 0).abs().max())
    return torch.allclose(found, expected, rtol=tolerance, atol=tolerance * max(largest, 0.1), equal_nan=True)
