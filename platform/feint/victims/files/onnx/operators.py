"""ONNX's operators as torch functions. Each takes its tensors, and then its settings under ONNX's names.

A function need not cover every setting of its operator. A node is refused if it has an attribute or an input that its
function does not take. So a setting is taken and passed over only where it cannot change a number.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feint.victims.files.onnx.layers import LAYERS
from feint.victims.files.onnx.node import Function, OnnxNode, Shapes, Translator, Unsupported, by_signature
from feint.victims.files.onnx.runtime import torch_dtype


def _divide(top: Tensor, bottom: Tensor) -> Tensor:
    exact = top.is_floating_point() or bottom.is_floating_point()
    return top / bottom if exact else top.div(bottom, rounding_mode="trunc")


def _cast(node: OnnxNode) -> Function:
    dtype = torch_dtype(node.get("to"))
    return lambda x: x.to(torch.float32 if dtype == torch.float16 else dtype)


def _dropout(x: Tensor, *, training_mode: bool, ratio: float, seed: int) -> tuple[Tensor, Tensor]:
    if training_mode:
        raise Unsupported("with training_mode=True")
    return x, torch.ones_like(x, dtype=torch.bool)


def _softmax(function: Function, node: OnnxNode) -> Function:
    axis = node.get("axis")
    if node.version >= 13 or axis in (-1, len(node.shapes[0]) - 1):
        return lambda x: function(x, axis)
    return lambda x: function(x.flatten(axis), -1).reshape(x.shape)


def _reduce(function: Function, x: Tensor, *, axes: list[int], keepdims: int, noop_with_empty_axes: int) -> Tensor:
    if noop_with_empty_axes and not axes:
        raise Unsupported("with noop_with_empty_axes=1")
    return function(x, dim=axes or list(range(x.ndim)), keepdim=bool(keepdims))


def _extreme(function: Function, x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


def _top_k(x: Tensor, *, shapes: Shapes, k: Any, axis: int, largest: int = 1) -> list[Tensor]:
    """Of equal numbers the earlier comes first, which `torch.topk` does not promise."""
    ordered = x.sort(stable=True, dim=axis, descending=bool(largest))
    return [part.narrow(axis, 0, shapes[0][axis]) for part in ordered]


def _reshape(x: Tensor, *, shapes: Shapes, shape: Any, allowzero: Any, axis: Any, axes: Any) -> Tensor:
    """A first axis of one is left free, so that the usual graph takes a whole batch as it stands."""
    (result,) = shapes
    return x.reshape((-1, *result[1:]) if result[:1] == (1,) else result)


def _slice(x: Tensor, *, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> Tensor:
    cuts = map(slice, starts, ends, steps or [1] * len(starts))
    for axis, cut in zip(axes or range(len(starts)), cuts, strict=True):
        # torch's slices cannot run backwards.
        x = _along(x, axis, cut if cut.step > 0 else list(range(x.shape[axis])[cut]))
    return x


def _along(x: Tensor, axis: int, places: Any) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), places)]


def _gather(node: OnnxNode) -> Function:
    axis, fixed = node.get("axis"), node.constants[1]
    if fixed is not None and not fixed.ndim:
        index = node.get("indices")
        return lambda x: x.select(axis, index)
    return lambda x, indices: _along(x, axis, indices.long())


def _from_the_start(indices: Tensor, size: int) -> Tensor:
    """A negative index counts from the end."""
    whole = indices.long()
    return whole.where(whole >= 0, whole + size)


def _one_hot(indices: Tensor, values: Tensor, *, shapes: Shapes, depth: Any, axis: int) -> Tensor:
    count = shapes[0][axis]
    places = _from_the_start(indices, count).unsqueeze(-1)
    return torch.where(places == torch.arange(count), values[1], values[0]).movedim(-1, axis)


_SAME_NAME = """
    Abs Acos Add Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mul Neg Reciprocal Relu Round Sigmoid Sign Sin
    Sinh Sqrt Sub Tan Tanh Acosh Asinh Atanh Greater Less Where IsNaN IsInf
""".split()  # noqa: SIM905
_ACTIVATIONS = ("Softplus", "Softsign", "Mish", "HardSwish", "Elu", "Celu")
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{name: getattr(functional, name.lower()) for name in _ACTIVATIONS},
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "Div": _divide,
    "Pow": lambda base, exponent: base.pow(exponent).to(base.dtype),
    "Mod": lambda top, bottom, *, fmod: top.fmod(bottom) if fmod else top.remainder(bottom),
    "Sum": lambda *inputs: functools.reduce(torch.add, inputs),
    "Max": lambda *inputs: functools.reduce(torch.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(torch.minimum, inputs),
    "Mean": lambda *inputs: sum(inputs) / len(inputs),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "Selu": lambda x, *, alpha, gamma: gamma * functional.elu(x, alpha),
    "LeakyRelu": lambda x, *, alpha: functional.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: x.where(x > 0, slope * x),
    "Gelu": lambda x, *, approximate: functional.gelu(x, approximate=approximate),
    "Swish": lambda x, *, alpha: x * (alpha * x).sigmoid(),
    "HardSigmoid": lambda x, *, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "ReduceSum": functools.partial(_reduce, torch.sum),
    "ReduceMean": functools.partial(_reduce, torch.mean),
    "ReduceMax": functools.partial(_reduce, torch.amax),
    "ReduceMin": functools.partial(_reduce, torch.amin),
    "ReduceLogSumExp": functools.partial(_reduce, lambda x, **over: x.logsumexp(**over).to(x.dtype)),
    "ReduceL1": functools.partial(_reduce, lambda x, **over: torch.linalg.vector_norm(x, 1, **over)),
    "ReduceL2": functools.partial(_reduce, torch.linalg.vector_norm),
    "ReduceSumSquare": functools.partial(_reduce, lambda x, **over: x.square().sum(**over)),
    "ArgMax": functools.partial(_extreme, torch.argmax),
    "ArgMin": functools.partial(_extreme, torch.argmin),
    "TopK": _top_k,
    "CumSum": lambda x, *, axis: x.cumsum(np.ravel(axis).item()),
    "Transpose": lambda x, *, perm: x.permute(perm or list(reversed(range(x.ndim)))),
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Expand": lambda x, *, shapes, shape: x.expand(torch.broadcast_shapes(x.shape, shapes[0])),
    "Tile": lambda x, *, repeats: x.repeat(repeats),
    "Slice": _slice,
    "Split": lambda x, *, shapes, split, num_outputs, axis: x.split([shape[axis] for shape in shapes], axis),
    "GatherElements": lambda x, indices, *, axis: x.gather(axis, _from_the_start(indices, x.shape[axis])),
    "GatherND": lambda x, indices: x[indices.long().unbind(-1)],
    "ScatterND": lambda x, indices, updates: x.index_put(indices.long().unbind(-1), updates),
    "OneHot": _one_hot,
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *inputs),
}
OPERATORS: dict[str, Translator] = {
    **LAYERS,
    **{name: by_signature(function) for name, function in _FUNCTIONS.items()},
    "Cast": _cast,
    "Softmax": functools.partial(_softmax, torch.softmax),
    "LogSoftmax": functools.partial(_softmax, torch.log_softmax),
    "Gather": _gather,
}
