"""The one shape of call that every network is given."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from feint.base.trees import Tree, leaves, tree_map

Outputs = dict[str, Any]
"""Tensors or torch distributions in the order returned, by name, or else by place."""


@dataclass(frozen=True)
class Findings:
    """What a loader has found out about a network's inputs and outputs. A name that is missing may be unknown."""

    fed_back: Sequence[str] = ()
    """The outputs that it keeps to itself, since they are only for its next call."""
    constant: Collection[str] = ()
    """The outputs that depend on no input."""
    drawn: Collection[str] = ()
    """The outputs that depend on a random draw."""
    steady: Collection[str] = ()
    """Those that surely do not."""
    sampled: Collection[str] = ()
    """The outputs that depend on an input of noise, which is held at its greedy value."""
    sampler: Any = None
    """The `Sampler` that gives one of those."""
    masks: Mapping[str, Any] = field(default_factory=dict)
    """The `Coding` of each leaf of the observation that it reads as a mask of actions."""
    unfed_masks: Sequence[str] = ()
    """The inputs that are masks, and that the environment has nothing for."""


class Network(nn.Module):
    """It need only work on a batch of one. Its state is in its own layout, in any containers."""

    initial: Any = None
    """The state at the start of an episode."""
    notices: tuple[str, ...] = ()
    findings = Findings()

    def forward(self, observation: Tree, state: Any) -> tuple[Outputs, Any]:
        raise NotImplementedError


def behind(output: str, role: str) -> str:
    """The name of an output that a loader adds: a value inside the network from which one of its own is made."""
    return f"the {role} behind {output}"


def is_behind(name: str) -> bool:
    return re.match(r"the \w+ behind ", name) is not None


def named_outputs(returned: Any) -> Outputs:
    """The keys of a dict and the fields of a named tuple are names. Anything else is numbered from 1."""
    outputs: Outputs = {}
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


def close(found: Tensor, expected: Tensor, tolerance: float = 1e-4, floor: float = 0.1) -> bool:
    """The tolerance is a share of the largest number or of `floor`, leaving out the scores of illegal actions."""
    if found.shape != expected.shape:
        return False
    if not expected.numel():
        return True
    found, expected = found.detach().double(), expected.detach().double()
    largest = float(expected.where(expected.abs() < 1e6, 0).abs().max())
    return torch.allclose(found, expected, rtol=tolerance, atol=tolerance * max(largest, floor), equal_nan=True)


def rows_in(observation: Tree) -> int:
    first = next(iter(leaves(observation).values()))
    # `len` would fix the batch of an export to ONNX. A leaf that is no array is a list.
    return len(first) if isinstance(first, list) else first.shape[0]


def sliced(tree: Tree, rows: slice) -> Tree:
    return tree_map(lambda x: x[rows], tree)


def each_row(tree: Tree) -> Iterator[Tree]:
    """As batches of one."""
    return (sliced(tree, slice(row, row + 1)) for row in range(rows_in(tree)))


def cast_copy(observation: Tree, dtype: torch.dtype = torch.float32) -> Tree:
    """The copy keeps a module that scales its input in place from changing what the loop measures."""
    if isinstance(observation, Tensor):
        return observation.to(dtype, copy=True) if observation.is_floating_point() else observation
    return tree_map(lambda x: x.to(dtype, copy=True) if x.is_floating_point() else x, observation)


def copied(value: Any) -> Any:
    return pytree.tree_map(lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else copy.copy(leaf), value)


@torch.no_grad()
def played(network: Network, observations: Tree) -> tuple[list[Outputs], list[Any]]:
    """Its outputs and its state after each of a run of observations."""
    outputs = []
    states = []
    state = network.initial
    for row in each_row(observations):
        with torch.jit.optimized_execution(False):
            found, state = network(row, copied(state))
        outputs.append(found)
        states.append(state)
    return outputs, states
