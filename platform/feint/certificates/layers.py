"""A policy's traced graph as dense affine maps between activations, on which CROWN can work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from feint.base.trees import Tree, leaves, replace
from feint.certificates.activations import Activation, activation_of
from feint.certificates.intervals import SHAPED, Unbounded
from feint.victims.graph import GraphPolicy, operation
from feint.victims.graph_schema import Node

WIDEST = 1024
_LINEAR = frozenset(
    """
    add sub rsub neg sum mean view reshape _unsafe_view flatten unflatten squeeze unsqueeze permute movedim transpose t
    numpy_T expand cat stack slice select to _to_copy clone contiguous detach alias
    """.split()  # noqa: SIM905
)
_LINEAR_IN_THE_FIRST = frozenset({"linear", "div", "batch_norm"})
_LINEAR_IN_EITHER = frozenset({"mul", "matmul", "mm"})
_SPLITS = frozenset({"split", "split_with_sizes", "chunk", "unbind"})


@dataclass(frozen=True, eq=False)
class Source:
    """The input, or the outputs of an activation."""

    depth: int
    before: "Affine | None" = None
    activation: Activation | None = None


@dataclass(frozen=True, eq=False)
class Affine:
    """A tensor of the graph, flattened: `bias` plus each source times its matrix [numbers, source's numbers]."""

    terms: dict[Source, Tensor]
    bias: Tensor
    like: Tensor
    """Zeros of its shape and dtype, for a batch of one."""

    @classmethod
    def of(cls, source: Source, like: Tensor) -> "Affine":
        return cls({source: torch.eye(like.numel())}, torch.zeros(like.numel()), like)

    def sources(self) -> list[Source]:
        """All that it depends on, the earliest first."""
        found: dict[Source, None] = {}
        waiting = list(self.terms)
        while waiting:
            source = waiting.pop()
            if source not in found:
                found[source] = None
                waiting += source.before.terms if source.before else ()
        return sorted(found, key=lambda source: source.depth)


def _composed(function: Callable[..., Tensor], inputs: list[Affine]) -> Affine:
    """`function` is affine in them, so its Jacobian is exact."""
    at_bias = tuple(each.bias.view(each.like.shape).to(each.like.dtype) for each in inputs)
    value = function(*at_bias)
    with torch.enable_grad():
        jacobians = torch.autograd.functional.jacobian(function, at_bias, vectorize=True)
    terms: dict[Source, Tensor] = {}
    for each, jacobian in zip(inputs, jacobians, strict=True):
        for source, matrix in each.terms.items():
            terms[source] = terms.get(source, 0) + jacobian.reshape(value.numel(), -1).float() @ matrix
    return Affine(terms, value.flatten().float(), torch.zeros_like(value))


def _on_affine(name: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    parts = tree_leaves((arguments, keywords))
    loose = [part for part in parts if isinstance(part, Affine)]
    if failed := [part for part in parts if isinstance(part, Unbounded)]:
        return failed[0]
    if not loose or name == "getitem":
        return function(*arguments, **keywords)

    def at(*values: Tensor) -> Any:
        given = iter(values)
        positional, named = tree_map_only(Affine, lambda _: next(given), (arguments, keywords))
        return function(*positional, **named)

    like = at(*(each.like for each in loose))
    first_alone = len(loose) == 1 and loose[0] is arguments[0]
    if name in SHAPED:
        return like
    if name in _SPLITS:
        return [_composed(lambda whole, index=index: at(whole)[index], loose) for index in range(len(like))]
    if (
        not isinstance(like, Tensor)
        or not like.is_floating_point()
        or like.numel() > WIDEST
        or "rounding_mode" in keywords
    ):
        return Unbounded(name)
    if (
        name in _LINEAR
        or (name in _LINEAR_IN_THE_FIRST and first_alone)
        or (name in _LINEAR_IN_EITHER and len(loose) == 1)
    ):
        return _composed(at, loose)
    activation = activation_of(name, *arguments[1:]) if first_alone and not keywords else None
    if activation is None:
        return Unbounded(name)
    depth = 1 + max(source.depth for source in loose[0].terms)
    return Affine.of(Source(depth, loose[0], activation), torch.zeros_like(like))


class AffineGraph(GraphPolicy):
    def _function(self, node: Node) -> Callable[..., Any]:
        return partial(_on_affine, node.op.partition(".")[0], operation(node.op))

    def on_inputs(self, sample: Tree) -> Any:
        """Its actions, whose parts are `Affine` in the observation's leaves, flattened and laid end to end."""
        found = leaves(sample)
        sizes = [leaf.numel() for leaf in found.values()]
        source = Source(0)
        parts = zip(found.items(), torch.eye(sum(sizes)).split(sizes), strict=True)
        inputs = {
            path: Affine({source: rows}, torch.zeros(len(rows)), torch.zeros_like(leaf))
            if leaf.is_floating_point()
            else Unbounded("a discrete input")
            for (path, leaf), rows in parts
        }
        return self.forward(replace(sample, inputs)).actions
