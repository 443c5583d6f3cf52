"""ONNX's operators as torch functions. Each entry makes, from a node, a function of that node's inputs.

An entry need not cover every setting of its operator: each node is compared with onnxruntime before it is used.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.victims.files.onnx.runtime import torch_dtype
from feint.victims.graph import linear

Function = Callable[..., Any]


@dataclass(frozen=True)
class Node:
    attributes: dict[str, Any]
    constants: list[np.ndarray | None]
    """For each input, its value unless that varies."""
    shapes: list[tuple[int, ...]]
    """Of its outputs, on one observation."""
    version: int

    def get(self, name: str, default: Any = None, place: int | None = None) -> Any:
        """A setting. Later versions of ONNX give many as the input at `place`."""
        if place is not None and place < len(self.constants) and (constant := self.constants[place]) is not None:
            return constant.tolist()
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value


def as_tensor(array: np.ndarray) -> Tensor:
    """Half precision is computed in float32, as onnxruntime does on a CPU."""
    return torch.tensor(array.astype(np.float32) if array.dtype == np.float16 else np.array(array))


def _plain(function: Function) -> Callable[[Node], Function]:
    return lambda _: function


def _folded(function: Function) -> Callable[[Node], Function]:
    return lambda _: lambda *inputs: functools.reduce(function, inputs)


def _divide(top: Tensor, bottom: Tensor) -> Tensor:
    exact = top.is_floating_point() or bottom.is_floating_point()
    return top / bottom if exact else top.div(bottom, rounding_mode="trunc")


def _cast(node: Node) -> Function:
    dtype = torch_dtype(node.get("to"))
    return lambda x: x.to(torch.float32 if dtype == torch.float16 else dtype)


def _clip(node: Node) -> Function:
    if node.version < 11:
        return lambda x: x.clamp(node.get("min"), node.get("max"))
    return lambda x, low=None, high=None: x if low is None and high is None else x.clamp(low, high)


def _softmax(function: Function) -> Callable[[Node], Function]:
    def make(node: Node) -> Function:
        if node.version >= 13:
            return lambda x: function(x, node.get("axis", -1))
        return lambda x: function(x.flatten(node.get("axis", 1)), -1).reshape(x.shape)

    return make


def _reduction(function: Function) -> Callable[[Node], Function]:
    def make(node: Node) -> Function:
        axes = node.get("axes", place=1)
        keep = bool(node.get("keepdims", 1))
        return lambda x, *_: function(x, dim=axes or list(range(x.ndim)), keepdim=keep)

    return make


def _extreme(function: Function) -> Callable[[Node], Function]:
    return lambda node: lambda x: function(x, node.get("axis", 0), bool(node.get("keepdims", 1)))


def _reshape(node: Node) -> Function:
    """A first axis of one is left free, so that the usual graph takes a whole batch as it stands."""
    shape = node.shapes[0]
    free = (-1, *shape[1:]) if shape[:1] == (1,) else shape
    return lambda x, *_: x.reshape(free)


def _expand(node: Node) -> Function:
    return lambda x, _: x.expand(torch.broadcast_shapes(x.shape, node.shapes[0]))


def _slice(node: Node) -> Function:
    starts, ends = node.get("starts", place=1), node.get("ends", place=2)
    axes = node.get("axes", range(len(starts)), 3)
    steps = node.get("steps", [1] * len(starts), 4)
    cuts = list(zip(axes, starts, ends, steps, strict=True))

    def cut(x: Tensor, *_: Tensor) -> Tensor:
        for axis, start, end, step in cuts:
            before = [slice(None)] * (axis % x.ndim)
            places = slice(start, end, step)
            # torch's slices cannot run backwards.
            x = x[(*before, places if step > 0 else list(range(x.shape[axis])[places]))]
        return x

    return cut


def _split(node: Node) -> Function:
    axis = node.get("axis", 0)
    return lambda x, *_: x.split([shape[axis] for shape in node.shapes], axis)


def _gather(node: Node) -> Function:
    axis = node.get("axis", 0)
    fixed = node.get("indices", place=1)
    if isinstance(fixed, int):
        return lambda x, _: x.select(axis, fixed)
    return lambda x, indices: x[(*[slice(None)] * (axis % x.ndim), indices.long())]


def _one_hot(node: Node) -> Function:
    axis = node.get("axis", -1)
    depth = node.shapes[0][axis]

    def one_hot(indices: Tensor, _: Tensor, values: Tensor) -> Tensor:
        return torch.where(indices.long().unsqueeze(-1) == torch.arange(depth), values[1], values[0]).movedim(-1, axis)

    return one_hot


def _last_axis_first(pads: list[int]) -> list[int]:
    """ONNX lists all the beginnings and then all the ends. torch lists pairs, from the last axis."""
    half = len(pads) // 2
    return [size for axis in reversed(range(half)) for size in (pads[axis], pads[half + axis])]


def _pad(node: Node) -> Function:
    pads = _last_axis_first(node.get("pads", place=1))
    mode = node.get("mode", "constant")
    if mode == "constant":
        return lambda x, *_: functional.pad(x, pads, value=node.get("value", 0.0, 2))
    return lambda x, *_: functional.pad(x, pads[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _padded(node: Node, x: Tensor, kernel: list[int], value: float = 0.0) -> Tensor:
    """For a convolution or a pooling."""
    pads = node.get("pads", [0])
    same = node.get("auto_pad", "NOTSET")
    if same.startswith("SAME"):
        ones = [1] * len(kernel)
        sides = zip(node.shapes[0][2:], node.get("strides", ones), kernel, node.get("dilations", ones), strict=True)
        reach = [(size - 1) * stride + (width - 1) * dilation + 1 for size, stride, width, dilation in sides]
        total = [max(0, needed - size) for needed, size in zip(reach, x.shape[2:], strict=True)]
        small, large = [size // 2 for size in total], [size - size // 2 for size in total]
        pads = small + large if same == "SAME_UPPER" else large + small
    return functional.pad(x, _last_axis_first(pads), value=value) if any(pads) else x


def _convolution(node: Node) -> Function:
    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        function: Function = (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3]
        padded = _padded(node, x, list(weight.shape[2:]))
        return function(padded, weight, bias, node.get("strides", 1), 0, node.get("dilations", 1), node.get("group", 1))

    return convolve


def _resize(node: Node) -> Function:
    if node.get("mode", "nearest") == "nearest":
        return lambda x, *_: functional.interpolate(x, node.shapes[0][2:])
    corners = node.get("coordinate_transformation_mode") == "align_corners"
    return lambda x, *_: functional.interpolate(x, node.shapes[0][2:], mode="bilinear", align_corners=corners)


def _attention(node: Node) -> Function:
    settings = {"is_causal": bool(node.get("is_causal", 0)), "scale": node.get("scale")}
    return functools.partial(functional.scaled_dot_product_attention, **settings)


def _max_pool(node: Node) -> Function:
    kernel = node.get("kernel_shape")
    pool = getattr(functional, f"max_pool{len(kernel)}d")
    settings = node.get("strides", 1), 0, node.get("dilations", 1), bool(node.get("ceil_mode", 0))
    return lambda x: pool(_padded(node, x, kernel, -math.inf), kernel, *settings)


def _average_pool(node: Node) -> Function:
    kernel = node.get("kernel_shape")
    pool = getattr(functional, f"avg_pool{len(kernel)}d")

    def average(x: Tensor) -> Tensor:
        return pool(_padded(node, x, kernel), kernel, node.get("strides", 1), 0, bool(node.get("ceil_mode", 0)))

    return average if node.get("count_include_pad", 0) else lambda x: average(x) / average(torch.ones_like(x))


class _Dense(nn.Module):
    """As a layer, so that an attack which reads the policy's last features finds them."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        super().__init__()
        self.layer = linear(as_tensor(weight).contiguous(), None if bias is None else as_tensor(bias))
        self.layer.requires_grad_(False)

    def forward(self, x: Tensor, *_: Tensor) -> Tensor:
        return self.layer(x)


def _matmul(node: Node) -> Function:
    weight = node.constants[1]
    return _Dense(weight.T, None) if weight is not None and weight.ndim == 2 else torch.matmul


def _gemm(node: Node) -> Function:
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    _, weight, *rest = node.constants
    biased = bool(rest) and rest[0] is not None and rest[0].shape == node.shapes[0][1:]
    if weight is not None and (biased or not rest) and alpha == beta == 1 and not node.get("transA"):
        return _Dense(weight if node.get("transB") else weight.T, rest[0] if biased else None)

    def gemm(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        product = alpha * (a.T if node.get("transA") else a) @ (b.T if node.get("transB") else b)
        return product if c is None else product + beta * c

    return gemm


def _batch_norm(node: Node) -> Function:
    epsilon = node.get("epsilon", 1e-5)
    return lambda x, scale, bias, mean, variance: functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(node: Node) -> Function:
    def normalize(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
        scaled = functional.layer_norm(x, x.shape[node.get("axis", -1) :], eps=node.get("epsilon", 1e-5)) * scale
        return scaled if bias is None else scaled + bias

    return normalize


def _rms_norm(node: Node) -> Function:
    axis = node.get("axis", -1)
    epsilon = node.get("epsilon", 1e-5)
    return lambda x, scale: functional.rms_norm(x, x.shape[axis:], eps=epsilon) * scale


def _lp_norm(node: Node) -> Function:
    return lambda x: functional.normalize(x, node.get("p", 2), node.get("axis", -1))


def _group_norm(node: Node) -> Function:
    """InstanceNormalization has a group for each channel."""
    epsilon = node.get("epsilon", 1e-5)
    return lambda x, scale, bias: functional.group_norm(x, node.get("num_groups", x.shape[1]), scale, bias, epsilon)


def _lstm_cell(node: Node, given: Tensor, weight: Tensor, bias: Tensor, state: list[Tensor]) -> list[Tensor]:
    entry, output, forget, candidate = (given + functional.linear(state[0], weight, bias)).chunk(4, -1)
    cell = forget.sigmoid() * state[1] + entry.sigmoid() * candidate.tanh()
    return [output.sigmoid() * cell.tanh(), cell]


def _gru_cell(node: Node, given: Tensor, weight: Tensor, bias: Tensor, state: list[Tensor]) -> list[Tensor]:
    (hidden,), width = state, weight.shape[1]
    recalled = functional.linear(hidden, weight, bias)
    update, reset = (given + recalled)[..., : 2 * width].sigmoid().chunk(2, -1)
    if node.get("linear_before_reset", 0):
        carried = reset * recalled[..., 2 * width :]
    else:
        carried = functional.linear(reset * hidden, weight[2 * width :], bias[2 * width :])
    return [(1 - update) * (given[..., 2 * width :] + carried).tanh() + update * hidden]


def _rnn_cell(node: Node, given: Tensor, weight: Tensor, bias: Tensor, state: list[Tensor]) -> list[Tensor]:
    activation = torch.relu if node.get("activations") == [b"Relu"] else torch.tanh
    return [activation(given + functional.linear(state[0], weight, bias))]


def _recurrent(cell: Function, states: int) -> Callable[[Node], Function]:
    """In one direction, with time as the first axis."""

    def make(node: Node) -> Function:
        def run(x: Tensor, weight: Tensor, recurrence: Tensor, *optional: Any) -> tuple[Tensor, ...]:
            bias, _, *initial = (*optional, None, None, None, None)[: 2 + states]
            biases = x.new_zeros(2, weight.shape[1]) if bias is None else bias.reshape(2, -1)
            zeros = x.new_zeros(x.shape[1], recurrence.shape[2])
            state = [zeros if given is None else given[0] for given in initial]
            hidden = []
            for given in functional.linear(x, weight[0], biases[0]).unbind():
                state = cell(node, given, recurrence[0], biases[1], state)
                hidden.append(state[0])
            return torch.stack(hidden).unsqueeze(1), *(part.unsqueeze(0) for part in state)

        return run

    return make


_SAME_NAME = """
    Abs Acos Add Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mul Neg Pow Reciprocal Relu Round Sigmoid Sign Sin
    Sinh Sqrt Sub Tan Tanh Acosh Asinh Atanh Greater Less Where IsNaN IsInf
""".split()  # noqa: SIM905
OPERATORS: dict[str, Callable[[Node], Function]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME},
    **{name: _plain(getattr(torch, f"logical_{name.lower()}")) for name in ("And", "Or", "Xor", "Not")},
    **{
        name: _plain(getattr(functional, name.lower()))
        for name in ("Softplus", "Softsign", "Mish", "HardSwish", "Selu")
    },
    "Equal": _plain(torch.eq),
    "GreaterOrEqual": _plain(torch.ge),
    "LessOrEqual": _plain(torch.le),
    "Div": _plain(_divide),
    "Mod": lambda node: torch.fmod if node.get("fmod") else torch.remainder,
    "Sum": _folded(torch.add),
    "Max": _folded(torch.maximum),
    "Min": _folded(torch.minimum),
    "Mean": _plain(lambda *inputs: sum(inputs) / len(inputs)),
    "Identity": _plain(lambda x: x),
    "Dropout": _plain(lambda x, *_: (x, torch.ones_like(x, dtype=torch.bool))),
    "Cast": _cast,
    "CastLike": _plain(lambda x, like: x.to(like.dtype)),
    "Clip": _clip,
    "Elu": lambda node: lambda x: functional.elu(x, node.get("alpha", 1.0)),
    "Celu": lambda node: lambda x: functional.celu(x, node.get("alpha", 1.0)),
    "LeakyRelu": lambda node: lambda x: functional.leaky_relu(x, node.get("alpha", 0.01)),
    "PRelu": _plain(lambda x, slope: x.where(x > 0, slope * x)),
    "Gelu": lambda node: lambda x: functional.gelu(x, approximate=node.get("approximate", "none")),
    "Swish": lambda node: lambda x: x * (node.get("alpha", 1.0) * x).sigmoid(),
    "HardSigmoid": lambda node: lambda x: (node.get("alpha", 0.2) * x + node.get("beta", 0.5)).clamp(0, 1),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceL1": _reduction(functools.partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceSumSquare": _reduction(lambda x, **over: x.square().sum(**over)),
    "ArgMax": _extreme(torch.argmax),
    "ArgMin": _extreme(torch.argmin),
    "TopK": lambda node: lambda x, *_: x.topk(node.shapes[0][node.get("axis", -1)], node.get("axis", -1)),
    "CumSum": lambda node: lambda x, _: x.cumsum(int(np.ravel(node.get("axis", place=1))[0])),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Transpose": lambda node: lambda x: x.permute(node.get("perm") or list(reversed(range(x.ndim)))),
    "Concat": lambda node: lambda *inputs: torch.cat(inputs, node.get("axis")),
    "Expand": _expand,
    "Tile": lambda node: lambda x, _: x.repeat(node.get("repeats", place=1)),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": lambda node: lambda x, indices: x.gather(node.get("axis", 0), indices.long()),
    "GatherND": _plain(lambda x, indices: x[indices.long().unbind(-1)]),
    "ScatterND": _plain(lambda x, indices, updates: x.index_put(indices.long().unbind(-1), updates)),
    "OneHot": _one_hot,
    "Pad": _pad,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": lambda node: lambda *inputs: torch.einsum(node.get("equation"), *inputs),
    "Conv": _convolution,
    "Resize": _resize,
    "Attention": _attention,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": _plain(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GlobalMaxPool": _plain(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True)),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "LpNormalization": _lp_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LSTM": _recurrent(_lstm_cell, 2),
    "GRU": _recurrent(_gru_cell, 1),
    "RNN": _recurrent(_rnn_cell, 1),
}
