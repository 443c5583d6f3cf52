"""Interval arithmetic for the operations that a policy's graph is made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from feint.certificates.activations import is_coarse, rounding_error
from feint.victims.graph.form import Call, Node, compute, operator_of

REARRANGING = frozenset(
    """
    view reshape _unsafe_view flatten unflatten squeeze unsqueeze permute movedim transpose t numpy_T expand cat stack
    slice select clone contiguous detach alias
    """.split()  # noqa: SIM905
)
SPLITS = frozenset({"split", "split_with_sizes", "chunk", "unbind"})
_RISING = frozenset(
    """
    relu elu selu celu tanh hardtanh sigmoid softplus softsign exp round floor clamp clamp_min clamp_max minimum maximum
    sum mean amax amin max_pool2d avg_pool2d adaptive_avg_pool2d where masked_fill pad constant_pad_nd pixel_unshuffle
    """.split()  # noqa: SIM905
).union(REARRANGING, SPLITS)
"""No output falls when an input rises."""
_CORNERED = frozenset({"add", "sub", "rsub", "neg", "mul", "div", "batch_norm"})
"""Entry by entry, and monotone in each argument, so the extremes lie at the ends."""
CASTS = frozenset({"to", "_to_copy"})
SHAPED = frozenset({"sym_size", "zeros_like", "ones_like", "full_like"})


@dataclass(frozen=True)
class Interval:
    low: Tensor
    high: Tensor
    affine: "tuple[Interval, Tensor, Tensor] | None" = None
    """The input, weight and bias of the linear layer that gave it."""

    def in_float32(self) -> "Interval":
        return Interval(self.low.float(), self.high.float())

    def leads(self) -> Tensor:
        """[..., a, b]: a lower bound of entry a minus entry b. After a linear layer it is far tighter than the ends."""
        if self.affine is None:
            return self.low.float().unsqueeze(-1) - self.high.float().unsqueeze(-2)
        inputs, weight, bias = self.affine
        rows = (weight.unsqueeze(1) - weight).flatten(0, 1)
        offsets = (bias.unsqueeze(1) - bias).flatten()
        return _affine(torch.nn.functional.linear, inputs, rows, offsets).low.unflatten(-1, (len(bias), -1))


@dataclass(frozen=True)
class Unbounded:
    op: str


def _rounded(exact: Interval, dtype: torch.dtype, offset: Tensor | float) -> Interval:
    """What an operation in half precision may give for it. The last cast keeps order, so it loses nothing."""
    error = rounding_error(dtype, torch.maximum(-exact.low, exact.high) + offset)
    return Interval((exact.low - error).to(dtype), (exact.high + error).to(dtype))


def _affine(
    function: Callable[..., Tensor], inputs: Interval, weight: Tensor, bias: Any = None, *rest: Any
) -> Interval:
    if is_coarse(weight.dtype):
        shift = weight.new_zeros(len(weight)).float() if bias is None else bias.float()
        exact = _affine(function, inputs.in_float32(), weight.float(), shift, *rest)
        return _rounded(exact, weight.dtype, shift.abs().view(-1, *[1] * (weight.ndim - 2)))
    centre = function((inputs.low + inputs.high) / 2, weight, bias, *rest)
    radius = function((inputs.high - inputs.low) / 2, weight.abs(), None, *rest)
    own = (inputs, weight, weight.new_zeros(len(weight)) if bias is None else bias) if weight.ndim == 2 else None
    return Interval(centre - radius, centre + radius, own)


def _log_shares(logits: Interval, dim: int) -> Interval:
    """Of log-softmax. An entry's share is least when it is at its low end and all the others at their high ends."""

    def extreme(own: Tensor, others: Tensor) -> Tensor:
        own = own.movedim(dim, -1)
        others = others.movedim(dim, -1)
        itself = torch.eye(own.shape[-1], dtype=torch.bool, device=own.device)
        return (own - own.unsqueeze(-1).where(itself, others.unsqueeze(-2)).logsumexp(-1)).movedim(-1, dim)

    return Interval(extreme(logits.low, logits.high), extreme(logits.high, logits.low))


class Application:
    """A node, applied to its arguments. Those that are `loose` stand for sets of tensors."""

    def __init__(self, node: Node, arguments: list[Any], keywords: dict[str, Any], kind: type) -> None:
        self.node, self.arguments, self.keywords, self._kind = node, arguments, keywords, kind
        self.loose: list[Any] = [part for part in tree_leaves((arguments, keywords)) if isinstance(part, kind)]
        self.first_alone = len(self.loose) == 1 and self.loose[0] is arguments[0]

    def at(self, values: Iterable[Tensor], changed: Callable[[Any], Any] = lambda part: part) -> Any:
        """Its result with these in place of the loose arguments, and with every argument `changed`."""
        given = iter(values)
        filled = tree_map(
            lambda part: changed(next(given) if isinstance(part, self._kind) else part), (self.arguments, self.keywords)
        )
        return compute(self.node, *filled)


def bounding(kind: type, rule: Callable[[Application], Any]) -> Call:
    """Runs a graph on values of that kind. What cannot be bounded is marked, since it may go unused."""

    def call(node: Node, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        for part in tree_leaves((arguments, keywords)):
            if isinstance(part, Unbounded):
                return part
        applied = Application(node, arguments, keywords, kind)
        return rule(applied) if applied.loose and node.op != "getitem" else compute(node, arguments, keywords)

    return call


def _interval_of(applied: Application) -> Any:
    node, arguments, keywords, loose = applied.node, applied.arguments, applied.keywords, applied.loose
    name, first_alone = node.kind, applied.first_alone

    def at(*ends: str) -> Any:
        return applied.at(map(getattr, loose, ends))

    if name in SHAPED:
        return at("low")
    if name in ("linear", "conv2d") and first_alone and not keywords:
        return _affine(operator_of(node.op), *arguments)
    if name in ("softmax", "log_softmax") and len(arguments) == 2 and not keywords:
        dtype = loose[0].low.dtype
        logs = _log_shares(loose[0].in_float32() if is_coarse(dtype) else loose[0], arguments[1])
        exact = Interval(logs.low.exp(), logs.high.exp()) if name == "softmax" else logs
        return _rounded(exact, dtype, float(name == "log_softmax")) if is_coarse(dtype) else exact
    if name in CASTS and first_alone:
        low, high = at("low"), at("high")
        # A truth value or a narrow integer does not keep the order of the numbers that it is made from.
        keeps_order = low.is_floating_point() or low.dtype in (torch.int32, torch.int64)
        return Interval(low, high) if keeps_order else Unbounded(f"a cast to {low.dtype}")
    if name in _CORNERED and (name != "div" or first_alone):
        corners = torch.stack([at(*ends) for ends in product(("low", "high"), repeat=len(loose))])
        return Interval(corners.amin(0), corners.amax(0))
    if name in _RISING or (name == "leaky_relu" and (*arguments, 0)[1] >= 0):
        low = at(*["low"] * len(loose))
        high = at(*["high"] * len(loose))
        return Interval(low, high) if isinstance(low, Tensor) else list(map(Interval, low, high))
    return Unbounded(name)


on_intervals = bounding(Interval, _interval_of)
