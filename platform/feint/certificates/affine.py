"""A policy's graph as dense affine maps between activations, on which CROWN can work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from feint.certificates.activations import Activation, Rounding, activation_of, is_coarse
from feint.certificates.intervals import CASTS, REARRANGING, SHAPED, SPLITS, Application, Unbounded, bounding

WIDEST = 1024
_ROUNDING_NOTHING = REARRANGING | {"neg"}
_LINEAR = frozenset({"add", "sub", "rsub", "sum", "mean"})
_LINEAR_IN_THE_FIRST = frozenset({"linear", "div", "batch_norm"})
_LINEAR_IN_EITHER = frozenset({"mul", "matmul", "mm"})


@dataclass(frozen=True, eq=False)
class Source:
    """The input, or the outputs of an activation."""

    depth: int
    before: "Affine | None" = None
    activation: Activation | Rounding | None = None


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


def _composed(function: Callable[..., Tensor], inputs: list[Affine], like: Tensor) -> Affine:
    """`function` is affine in them, so its values give its matrix exactly. A gradient would not: `detach` has none."""

    def flat(*values: Tensor) -> Tensor:
        shaped = (value.double().view(each.like.shape) for value, each in zip(values, inputs, strict=True))
        return function(*shaped).flatten()

    at_zero = flat(*(torch.zeros_like(each.bias) for each in inputs))
    terms = {}
    for source, known in {source: matrix for each in inputs for source, matrix in each.terms.items()}.items():
        columns = [each.terms.get(source, known.new_zeros(len(each.bias), known.shape[1])).T for each in inputs]
        terms[source] = (torch.vmap(flat)(*columns) - at_zero).T.float()
    return Affine(terms, flat(*(each.bias for each in inputs)).float(), torch.zeros_like(like))


def _after(before: Affine, activation: Activation | Rounding, like: Tensor) -> Affine:
    depth = 1 + max(source.depth for source in before.terms)
    return Affine.of(Source(depth, before, activation), torch.zeros_like(like))


def _rounded(exact: Affine, offset: Tensor) -> Affine:
    dtype = exact.like.dtype
    return _after(exact, Rounding(dtype, offset.flatten().float()), exact.like) if is_coarse(dtype) else exact


def _in_float64(part: Any) -> Any:
    if isinstance(part, torch.dtype):
        return torch.float64
    return part.double() if isinstance(part, Tensor) and part.is_floating_point() else part


def _affine_of(applied: Application) -> Any:
    name, loose, first_alone = applied.node.kind, applied.loose, applied.first_alone
    arguments, keywords = applied.arguments, applied.keywords

    def exactly(*values: Tensor) -> Any:
        return applied.at(values, _in_float64)

    zeros = [each.like for each in loose]
    like = applied.at(zeros)
    if name in SHAPED:
        return like
    if name in SPLITS:
        return [_composed(lambda x, index=index: exactly(x)[index], loose, part) for index, part in enumerate(like)]
    if (
        not isinstance(like, Tensor)
        or not like.is_floating_point()
        or like.numel() > WIDEST
        or "rounding_mode" in keywords
    ):
        return Unbounded(name)
    if name in _ROUNDING_NOTHING or (name in CASTS and like.dtype == loose[0].like.dtype):
        return _composed(exactly, loose, like)
    if (
        name in _LINEAR | CASTS
        or (name in _LINEAR_IN_THE_FIRST and first_alone)
        or (name in _LINEAR_IN_EITHER and len(loose) == 1)
    ):
        return _rounded(_composed(exactly, loose, like), exactly(*zeros))
    activation = activation_of(name, *arguments[1:]) if first_alone and not keywords else None
    if activation is None:
        return Unbounded(name)
    activated = _after(loose[0], activation, like)
    return activated if activation.is_relu else _rounded(activated, activated.bias)


on_affine = bounding(Affine, _affine_of)


def as_inputs(sample: dict[str, Tensor]) -> dict[str, Affine | Unbounded]:
    """The leaves of one observation, as parts of the first source, in which they are flattened and laid end to end."""
    sizes = [leaf.numel() for leaf in sample.values()]
    source = Source(0)
    return {
        path: Affine({source: rows}, torch.zeros(len(rows)), torch.zeros_like(leaf))
        if leaf.is_floating_point()
        else Unbounded("a discrete input")
        for (path, leaf), rows in zip(sample.items(), torch.eye(sum(sizes)).split(sizes), strict=True)
    }
