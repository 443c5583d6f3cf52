"""ONNX's operators as torch functions.

An entry need not cover every setting of its operator. A node is refused if it has an attribute that its entry did not
read, or an input that its function does not take. So no function here takes inputs only to pass over them.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feint.victims.files.onnx.layers import LAYERS
from feint.victims.files.onnx.node import Function, OnnxNode, Translator
from feint.victims.files.onnx.runtime import torch_dtype


def _plain(function: Function) -> Translator:
    return lambda _: function


def _with(function: Function, *names: str) -> Translator:
    """`function` takes these settings after its inputs."""

    def make(node: OnnxNode) -> Function:
        settings = [node.get(name) for name in names]
        return lambda *inputs: function(*inputs, *settings)

    return make


def _folded(function: Function) -> Translator:
    return lambda _: lambda *inputs: functools.reduce(function, inputs)


def _divide(top: Tensor, bottom: Tensor) -> Tensor:
    exact = top.is_floating_point() or bottom.is_floating_point()
    return top / bottom if exact else top.div(bottom, rounding_mode="trunc")


def _cast(node: OnnxNode) -> Function:
    dtype = torch_dtype(node.get("to"))
    return lambda x: x.to(torch.float32 if dtype == torch.float16 else dtype)


def _dropout(node: OnnxNode) -> Function:
    node.choice("training_mode", [False], place=2)
    # Only training reads these.
    node.get("ratio", place=1)
    node.get("seed")
    return lambda x: (x, torch.ones_like(x, dtype=torch.bool))


def _clip(node: OnnxNode) -> Function:
    if node.version < 11:
        return _with(torch.clamp, "min", "max")(node)
    return lambda x, low=None, high=None: x if low is None and high is None else x.clamp(low, high)


def _gelu(node: OnnxNode) -> Function:
    return functools.partial(functional.gelu, approximate=node.choice("approximate", ["none", "tanh"]))


def _softmax(function: Function) -> Translator:
    def make(node: OnnxNode) -> Function:
        axis = node.get("axis")
        if node.version >= 13 or axis in (-1, len(node.shapes[0]) - 1):
            return lambda x: function(x, axis)
        return lambda x: function(x.flatten(axis), -1).reshape(x.shape)

    return make


def _reduction(function: Function) -> Translator:
    def make(node: OnnxNode) -> Function:
        axes = node.get("axes", place=1)
        node.choice("noop_with_empty_axes", [0, 1] if axes else [0])
        over = {"dim": axes or list(range(len(node.input_shapes[0]))), "keepdim": bool(node.get("keepdims"))}
        return lambda x: function(x, **over)

    return make


def _extreme(function: Function) -> Translator:
    def make(node: OnnxNode) -> Function:
        axis, keep = node.get("axis"), bool(node.get("keepdims"))
        if node.get("select_last_index"):
            return lambda x: x.shape[axis] - 1 - function(x.flip(axis), axis, keep)
        return lambda x: function(x, axis, keep)

    return make


def _top_k(node: OnnxNode) -> Function:
    """Of equal numbers the earlier comes first, which `torch.topk` does not promise."""
    node.shown_by_shapes("k", place=1)
    axis, largest = node.get("axis"), bool(node.get("largest", 1))
    count = node.shapes[0][axis]
    return lambda x: [part.narrow(axis, 0, count) for part in x.sort(stable=True, dim=axis, descending=largest)]


def _cumulative_sum(node: OnnxNode) -> Function:
    axis = np.ravel(node.get("axis", place=1)).item()
    return lambda x: x.cumsum(axis)


def _reshape(*settings: str) -> Translator:
    """A first axis of one is left free, so that the usual graph takes a whole batch as it stands."""

    def make(node: OnnxNode) -> Function:
        node.shown_by_shapes(*settings, place=1)
        shape = node.shapes[0]
        free = (-1, *shape[1:]) if shape[:1] == (1,) else shape
        return lambda x: x.reshape(free)

    return make


def _transpose(node: OnnxNode) -> Function:
    order = node.get("perm") or list(reversed(range(len(node.shapes[0]))))
    return lambda x: x.permute(order)


def _concat(node: OnnxNode) -> Function:
    axis = node.get("axis")
    return lambda *inputs: torch.cat(inputs, axis)


def _expand(node: OnnxNode) -> Function:
    node.shown_by_shapes("shape", place=1)
    shape = node.shapes[0]
    return lambda x: x.expand(torch.broadcast_shapes(x.shape, shape))


def _tile(node: OnnxNode) -> Function:
    repeats = node.get("repeats", place=1)
    return lambda x: x.repeat(repeats)


def _slice(node: OnnxNode) -> Function:
    starts, ends = node.get("starts", place=1), node.get("ends", place=2)
    axes = node.get("axes", range(len(starts)), 3)
    steps = node.get("steps", [1] * len(starts), 4)
    cuts = list(zip(axes, starts, ends, steps, strict=True))

    def cut(x: Tensor) -> Tensor:
        for axis, start, end, step in cuts:
            places = slice(start, end, step)
            # torch's slices cannot run backwards.
            x = _along(x, axis, places if step > 0 else list(range(x.shape[axis])[places]))
        return x

    return cut


def _along(x: Tensor, axis: int, places: Any) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), places)]


def _split(node: OnnxNode) -> Function:
    node.shown_by_shapes("split", "num_outputs", place=1)
    axis = node.get("axis")
    sizes = [shape[axis] for shape in node.shapes]
    return lambda x: x.split(sizes, axis)


def _gather(node: OnnxNode) -> Function:
    axis, fixed = node.get("axis"), node.constants[1]
    if fixed is not None and not fixed.ndim:
        index = node.get("indices", place=1)
        return lambda x: x.select(axis, index)
    return lambda x, indices: _along(x, axis, indices.long())


def _from_the_start(indices: Tensor, size: int) -> Tensor:
    """A negative index counts from the end."""
    whole = indices.long()
    return whole.where(whole >= 0, whole + size)


def _gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.gather(axis, _from_the_start(indices, x.shape[axis]))


def _one_hot(node: OnnxNode) -> Function:
    node.shown_by_shapes("depth", place=1)
    axis = node.get("axis")
    depth = node.shapes[0][axis]

    def one_hot(indices: Tensor, values: Tensor) -> Tensor:
        places = _from_the_start(indices, depth).unsqueeze(-1)
        return torch.where(places == torch.arange(depth), values[1], values[0]).movedim(-1, axis)

    return one_hot


def _einsum(node: OnnxNode) -> Function:
    return functools.partial(torch.einsum, node.get("equation"))


_SAME_NAME = """
    Abs Acos Add Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mul Neg Reciprocal Relu Round Sigmoid Sign Sin
    Sinh Sqrt Sub Tan Tanh Acosh Asinh Atanh Greater Less Where IsNaN IsInf
""".split()  # noqa: SIM905
OPERATORS: dict[str, Translator] = {
    **LAYERS,
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME},
    **{name: _plain(getattr(torch, f"logical_{name.lower()}")) for name in ("And", "Or", "Xor", "Not")},
    **{name: _plain(getattr(functional, name.lower())) for name in ("Softplus", "Softsign", "Mish", "HardSwish")},
    "Equal": _plain(torch.eq),
    "GreaterOrEqual": _plain(torch.ge),
    "LessOrEqual": _plain(torch.le),
    "Div": _plain(_divide),
    "Pow": _plain(lambda base, exponent: base.pow(exponent).to(base.dtype)),
    "Mod": lambda node: torch.fmod if node.get("fmod") else torch.remainder,
    "Sum": _folded(torch.add),
    "Max": _folded(torch.maximum),
    "Min": _folded(torch.minimum),
    "Mean": _plain(lambda *inputs: sum(inputs) / len(inputs)),
    "Identity": _plain(lambda x: x),
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": _plain(lambda x, like: x.to(like.dtype)),
    "Clip": _clip,
    "Elu": _with(functional.elu, "alpha"),
    "Celu": _with(functional.celu, "alpha"),
    "Selu": _with(lambda x, alpha, gamma: gamma * functional.elu(x, alpha), "alpha", "gamma"),
    "LeakyRelu": _with(functional.leaky_relu, "alpha"),
    "PRelu": _plain(lambda x, slope: x.where(x > 0, slope * x)),
    "Gelu": _gelu,
    "Swish": _with(lambda x, alpha: x * (alpha * x).sigmoid(), "alpha"),
    "HardSigmoid": _with(lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1), "alpha", "beta"),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceLogSumExp": _reduction(lambda x, **over: x.logsumexp(**over).to(x.dtype)),
    "ReduceL1": _reduction(functools.partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceSumSquare": _reduction(lambda x, **over: x.square().sum(**over)),
    "ArgMax": _extreme(torch.argmax),
    "ArgMin": _extreme(torch.argmin),
    "TopK": _top_k,
    "CumSum": _cumulative_sum,
    "Reshape": _reshape("shape", "allowzero"),
    "Flatten": _reshape("axis"),
    "Squeeze": _reshape("axes"),
    "Unsqueeze": _reshape("axes"),
    "Transpose": _transpose,
    "Concat": _concat,
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": _with(_gather_elements, "axis"),
    "GatherND": _plain(lambda x, indices: x[indices.long().unbind(-1)]),
    "ScatterND": _plain(lambda x, indices, updates: x.index_put(indices.long().unbind(-1), updates)),
    "OneHot": _one_hot,
    "Einsum": _einsum,
}
