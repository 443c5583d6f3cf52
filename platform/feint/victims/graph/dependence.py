"""Which numbers of a computation can depend on which, told from its operations and not from their values.

A trial on ordinary observations misses a guard that only a rare value trips. But the guard's operations run at every
call, so marks that are carried through its graph find it. In doubt, a number is marked.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from feint.base.trees import Tree, leaves, tree_map
from feint.victims.graph.form import Graph, Node, Spec, arguments_of, compute, operator_of
from feint.victims.graph.recording import DRAWS, SHAPE_ONLY, record_forward

DRAW = "a random draw"
"""Among the sources of an output, beside the names of inputs."""
_ROWS = 5
_VIEWS = r"reshape|t|transpose|permute|(un)?squeeze|expand|select|slice|split(_with_sizes)?|unbind|diagonal|unfold"
_ELEMENTWISE = r"""
    alias | detach | _to_copy | clone | masked_fill | where | floor_divide | _prelu_kernel
    | log_sigmoid_forward | hardswish | rrelu_with_noise.* | normal(_functional)? | bernoulli | native_dropout
"""
"""Beside those that torch tags as pointwise."""
_ALONG_AN_AXIS = r"""
    (nan)?(sum|mean|median) | prod | (a|arg)?(max|min) | aminmax | any | all | (var|std)(_mean)? | (linalg_vector_)?norm
    | logsumexp | (_safe|_log)?_softmax | cum(sum|prod|max|min) | sort | topk | glu | gather | scatter(_add)?
"""
_SPREADING_NAN = r"""
    (add|b|baddb)?mm | (add)?mv | dot | linalg_cross | convolution | _scaled_dot_product_flash_attention_for_cpu
    | (_?adaptive_)?(avg|max)_pool\dd(_with_indices)? | upsample_.* | _?native_(layer|group|batch)_norm.*
    | cat | stack | repeat | flip | roll | (constant|reflection|replication)_pad.* | pixel_(un)?shuffle | im2col
    | tri[lu] | (slice_|select_)?scatter | index(_select|_put|_copy)?
"""
"""A result of these is NaN wherever it reads a NaN, so they can carry their own marks."""
_INDICES = ("index", "indices")


@dataclass(frozen=True)
class _Marked:
    """It takes the place of a tensor, and has a flag for each of its numbers."""

    flags: Tensor
    dtype: torch.dtype


def keeps_rows_apart(function: Callable[[Tree], Tree], batch: Tree) -> bool:
    """Whether no row of its result can depend on another row of `batch`, whatever the values."""
    batch = tree_map(lambda x: x[:_ROWS], batch)
    try:
        graph = record_forward(function, [batch], strict=False)
        for clean in (0, _ROWS - 1):
            inputs = [_filled_with(True, leaf) for leaf in leaves(batch).values()]
            for marked in inputs:
                marked.flags[clean] = False
            outputs, is_read = _marks_of(graph, inputs)
            if is_read or any(flags[clean].any() for flags in _flags_in(outputs)):
                return False
    except Exception:
        return False
    return True


def sources_of(
    function: Callable[..., Mapping[str, Tensor]], names: Sequence[str] = (), inputs: Sequence[Tensor] = ()
) -> dict[str, set[str]]:
    """For each output, the names of the inputs that its values can depend on, and perhaps `DRAW`."""
    graph = record_forward(function, inputs, strict=False)
    found: dict[str, set[str]] = {output: set() for output in graph.outputs}
    for source in (*names, DRAW):
        marked = [_filled_with(True, x) if name == source else x for name, x in zip(names, inputs, strict=True)]
        outputs, is_read = _marks_of(graph, marked, marks_draws=source == DRAW)
        for output, sources in found.items():
            # Through a branch, any input may come to matter.
            sources.update(names if is_read else (), [source] if _reaches(outputs[output]) else ())
    return found


def reads_unseen(module: nn.Module) -> bool:
    """TorchScript's `tolist` takes numbers out of a tensor where no mode of torch's sees it."""
    scripts = (part for part in module.modules() if isinstance(part, torch.jit.ScriptModule))
    graphs: Iterator[Any] = (part.inlined_graph for part in scripts if part._c._has_method("forward"))
    return any(graph.findAllNodes("prim::tolist") for graph in graphs)


@torch.no_grad()
def _marks_of(graph: Graph, inputs: Sequence[Any], marks_draws: bool = False) -> tuple[Tree, bool]:
    """Its outputs, and whether a marked number has reached Python or a shape."""

    def carry(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if marks_draws and DRAWS.fullmatch(node.kind):
            return _filled_with(True, node.result)
        if node.op == "getitem" or not _flags_in([args, kwargs]):
            return compute(node, args, kwargs)
        if SHAPE_ONLY.fullmatch(node.kind) or not _reaches([args, kwargs]):
            return _filled_with(False, node.result)
        if _is(node, _VIEWS):
            taken = compute(node, [args[0].flags, *args[1:]], kwargs)
            return pytree.tree_map(lambda flags: _Marked(flags, args[0].dtype), taken)
        given = arguments_of(operator_of(node.op), args, kwargs)
        return pytree.tree_map_only(Spec, functools.partial(_carried, node, given), node.result)

    outputs, reads = graph.giving([graph.outputs, list(graph.reads)]).run(inputs, carry)
    return outputs, _reaches(reads)


def _carried(node: Node, given: dict[str, Any], result: Spec) -> _Marked:
    marked = _filled_with(False, result)
    with suppress(RuntimeError, LookupError):
        marked.flags.logical_or_(_by_rule(node, given, result))
        return marked
    return _filled_with(True, result)


def _by_rule(node: Node, given: dict[str, Any], result: Spec) -> Tensor:
    """The flags of one of its results. Raises `LookupError` where there is no rule."""
    operator = operator_of(node.op)
    flags = [each for each in _flags_in(given) if each.any()]
    if torch.Tag.pointwise in operator.tags or _is(node, _ELEMENTWISE) or _fills_under_a_mask(node, given):
        return functools.reduce(torch.logical_or, flags)
    if node.kind == "embedding" and not _reaches(given["weight"]):
        return given["indices"].flags.unsqueeze(-1)
    if _is(node, _SPREADING_NAN) and not _flags_in([given.get(key) for key in _INDICES]):
        stand_ins = {key: x if key in _INDICES else pytree.tree_map(_stand_in, x) for key, x in given.items()}
        first = pytree.tree_leaves(operator(**stand_ins))[0]
        if first.shape == result.shape:
            return first.isnan()
    elif _is(node, _ALONG_AN_AXIS):
        axes = given["dim"]
        along = functools.reduce(torch.logical_or, (each.any(axes, keepdim=True) for each in flags))
        return along if along.ndim == len(result.shape) else along.squeeze(axes)
    raise LookupError(node.op)


def _fills_under_a_mask(node: Node, given: dict[str, Any]) -> bool:
    """As in `scores[illegal] = -inf`."""
    if node.kind != "index_put":
        return False
    mask, *others = given["indices"]
    whole = mask is not None and mask.dtype == torch.bool and _stand_in(mask).shape == node.result.shape
    return whole and not others and _stand_in(given["values"]).numel() == 1


def _stand_in(value: Any) -> Any:
    if isinstance(value, _Marked):
        return torch.where(value.flags, torch.nan, 1.0)
    return torch.ones(value.shape) if isinstance(value, Tensor) else value


def _filled_with(flag: bool, like: Any) -> Any:
    return pytree.tree_map_only((Spec, Tensor), lambda each: _Marked(torch.full(each.shape, flag), each.dtype), like)


def _flags_in(held: Any) -> list[Tensor]:
    return [leaf.flags for leaf in pytree.tree_leaves(held) if isinstance(leaf, _Marked)]


def _reaches(held: Any) -> bool:
    return any(bool(flags.any()) for flags in _flags_in(held))


def _is(node: Node, pattern: str) -> bool:
    return re.fullmatch(pattern, node.kind, re.VERBOSE) is not None
