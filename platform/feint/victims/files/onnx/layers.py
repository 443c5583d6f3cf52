"""ONNX's dense, convolutional, normalising and recurrent layers as torch functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.victims.files.onnx.node import Function, OnnxNode, Translator, Unsupported, as_tensor, by_signature
from feint.victims.graph.module import linear


def _dense(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    """As a layer, so that an attack which reads the policy's last features finds them."""
    return linear(as_tensor(weight).contiguous(), None if bias is None else as_tensor(bias)).requires_grad_(False)


def _matmul(node: OnnxNode) -> Function:
    weight = node.constants[1]
    return _dense(weight.T, None) if weight is not None and weight.ndim == 2 else torch.matmul


def _gemm(node: OnnxNode) -> Function:
    alpha, beta = node.get("alpha"), node.get("beta")
    transposes_a, transposes_b = node.get("transA"), node.get("transB")
    _, weight, *rest = node.constants
    biased = bool(rest) and rest[0] is not None and rest[0].shape == node.shapes[0][1:]
    if weight is not None and (biased or not rest) and alpha == beta == 1 and not transposes_a:
        return _dense(weight if transposes_b else weight.T, rest[0] if biased else None)

    def gemm(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        product = alpha * (a.T if transposes_a else a) @ (b.T if transposes_b else b)
        return product if c is None else product + beta * c

    return gemm


def _attention(node: OnnxNode) -> Function:
    if len(node.input_shapes[0]) == 4:
        node.shown_by_shapes("q_num_heads", "kv_num_heads")
    settings = {"is_causal": bool(node.get("is_causal")), "scale": node.get("scale")}
    return lambda query, key, value, mask=None: functional.scaled_dot_product_attention(
        query, key, value, mask, **settings
    )


def _last_axis_first(pads: list[int]) -> list[int]:
    """ONNX lists all the beginnings and then all the ends. torch lists pairs, from the last axis."""
    half = len(pads) // 2
    return [size for axis in reversed(range(half)) for size in (pads[axis], pads[half + axis])]


def _pad(x: Tensor, *, pads: list[int], mode: str, value: float, constant_value: Any = 0) -> Tensor:
    pads = _last_axis_first(pads)
    if mode == "constant":
        return functional.pad(x, pads, value=value or np.ravel(constant_value).item())
    if any(pads[-4:]):
        raise Unsupported(f"with mode={mode} on its first two axes")
    return functional.pad(x, pads[:-4], {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[mode])


def _window_padding(node: OnnxNode, kernel: list[int], value: float = 0.0) -> Function:
    """For a convolution or a pooling."""
    pads = node.get("pads", [0])
    same = node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if same.startswith("SAME"):
        ones = [1] * len(kernel)
        node.choice("dilations", [ones])
        sides = zip(node.input_shapes[0][2:], node.shapes[0][2:], node.get("strides", ones), kernel, strict=True)
        total = [(after - 1) * stride + width - before for before, after, stride, width in sides]
        if min(total) < -1:
            raise Unsupported(f"with auto_pad={same} and strides that skip numbers")
        total = [max(size, 0) for size in total]
        small, large = [size // 2 for size in total], [size - size // 2 for size in total]
        pads = small + large if same == "SAME_UPPER" else large + small
    return functools.partial(functional.pad, pad=_last_axis_first(pads), value=value) if any(pads) else lambda x: x


def _convolution(node: OnnxNode) -> Function:
    node.shown_by_shapes("kernel_shape")
    kernel = list(node.input_shapes[1][2:])
    padded = _window_padding(node, kernel)
    convolve = getattr(torch, f"conv{len(kernel)}d")
    settings = node.get("strides", 1), 0, node.get("dilations", 1), node.get("group")
    return lambda x, weight, bias=None: convolve(padded(x), weight, bias, *settings)


def _max_pool(node: OnnxNode) -> Function:
    kernel = node.get("kernel_shape")
    padded = _window_padding(node, kernel, -math.inf)
    pool = getattr(functional, f"max_pool{len(kernel)}d")
    settings = node.get("strides", 1), 0, node.get("dilations", 1), bool(node.get("ceil_mode"))
    return lambda x: pool(padded(x), kernel, *settings)


def _average_pool(node: OnnxNode) -> Function:
    kernel = node.get("kernel_shape")
    node.choice("dilations", [[1] * len(kernel)])
    padded = _window_padding(node, kernel)
    pool = getattr(functional, f"avg_pool{len(kernel)}d")
    counts_padding = node.get("count_include_pad")
    settings = node.get("strides", 1), 0, bool(node.get("ceil_mode"))

    def average(x: Tensor) -> Tensor:
        return pool(padded(x), kernel, *settings)

    return average if counts_padding else lambda x: average(x) / average(torch.ones_like(x))


_ROUNDINGS: dict[str, Function] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_places(mode: str, before: int, after: int, scale: float) -> np.ndarray:
    """Where each number of a resized axis lies on the old one. It is in float32, to round as onnxruntime does."""
    places: np.ndarray = np.arange(after, dtype=np.float32)
    if mode == "asymmetric":
        places = places / np.float32(scale)
    elif mode == "align_corners":
        places = places * (before - 1) / max(after - 1, 1)
    elif mode == "half_pixel" or after > 1:
        places = (places + 0.5) / np.float32(scale) - 0.5
    return places.clip(0, before - 1)


def _resize(node: OnnxNode) -> Function:
    if node.version < 11:
        raise Unsupported("before opset 11")
    nearest = node.choice("mode", ["nearest", "linear"]) == "nearest"
    rounded = _ROUNDINGS[node.choice("nearest_mode", list(_ROUNDINGS))]
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    mode = node.choice("coordinate_transformation_mode", modes)
    # Only another of those modes reads the region.
    node.get("roi")
    node.shown_by_shapes("sizes")
    before, after = node.input_shapes[0], node.shapes[0]
    scales = node.get("scales") or np.divide(after, before).tolist()
    sources = {}
    for axis, scale in enumerate(scales):
        if scale != 1:
            places = _source_places(mode, before[axis], after[axis], scale)
            below = rounded(places) if nearest else np.floor(places)
            share = torch.tensor(places - below).view(-1, *[1] * (len(before) - axis - 1))
            sources[axis] = torch.tensor(below).long(), torch.tensor(np.ceil(places)).long(), share

    def resize(x: Tensor) -> Tensor:
        for axis, source in sources.items():
            below, above, share = (part.to(x.device) for part in source)
            low = x.index_select(axis, below)
            x = low if nearest else low + share * (x.index_select(axis, above) - low)
        return x

    return resize


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, *moments: Tensor, epsilon: float, momentum: float) -> Tensor:
    """Only training reads `momentum`."""
    mean, variance = moments
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float) -> Tensor:
    scaled = functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


def _rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return functional.rms_norm(x, x.shape[axis:], eps=epsilon) * scale


def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int | None, epsilon: float) -> Tensor:
    """InstanceNormalization has a group for each channel."""
    return functional.group_norm(x, num_groups or x.shape[1], scale, bias, epsilon)


def _lstm_cell(node: OnnxNode) -> Function:
    node.choice("activations", [["Sigmoid", "Tanh", "Tanh"]])

    def cell(given: Tensor, weight: Tensor, bias: Tensor, hidden: Tensor, held: Tensor) -> list[Tensor]:
        entry, output, forget, candidate = (given + functional.linear(hidden, weight, bias)).chunk(4, -1)
        held = forget.sigmoid() * held + entry.sigmoid() * candidate.tanh()
        return [output.sigmoid() * held.tanh(), held]

    return cell


def _gru_cell(node: OnnxNode) -> Function:
    node.choice("activations", [["Sigmoid", "Tanh"]])
    resets_last = node.get("linear_before_reset")

    def cell(given: Tensor, weight: Tensor, bias: Tensor, hidden: Tensor) -> list[Tensor]:
        width = weight.shape[1]
        recalled = functional.linear(hidden, weight, bias)
        update, reset = (given + recalled)[..., : 2 * width].sigmoid().chunk(2, -1)
        if resets_last:
            carried = reset * recalled[..., 2 * width :]
        else:
            carried = functional.linear(reset * hidden, weight[2 * width :], bias[2 * width :])
        return [(1 - update) * (given[..., 2 * width :] + carried).tanh() + update * hidden]

    return cell


def _rnn_cell(node: OnnxNode) -> Function:
    # ONNX's default lists one for each of two directions.
    name = node.choice("activations", [["Tanh", "Tanh"], ["Tanh"], ["Relu"]])[0]
    activation = getattr(torch, name.lower())
    return lambda given, weight, bias, hidden: [activation(given + functional.linear(hidden, weight, bias))]


def _recurrent(cell_of: Callable[[OnnxNode], Function], states: int, node: OnnxNode) -> Function:
    """In one direction, with time as the first axis."""
    cell = cell_of(node)
    node.shown_by_shapes("hidden_size")
    steps, rows, _ = node.input_shapes[0]
    node.choice("sequence_lens", [[steps] * rows])
    if node.get("p") is not None:
        raise Unsupported("with peepholes")

    def run(x: Tensor, weight: Tensor, recurrence: Tensor, bias: Tensor | None = None, *initial: Tensor | None) -> Any:
        biases = x.new_zeros(2, weight.shape[1]) if bias is None else bias.reshape(2, -1)
        zeros = x.new_zeros(x.shape[1], recurrence.shape[2])
        state = [zeros if given is None else given[0] for given in (*initial, None, None)[:states]]
        hidden = []
        for given in functional.linear(x, weight[0], biases[0]).unbind():
            state = cell(given, recurrence[0], biases[1], *state)
            hidden.append(state[0])
        return torch.stack(hidden).unsqueeze(1), *(part.unsqueeze(0) for part in state)

    return run


LAYERS: dict[str, Translator] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Attention": _attention,
    "Pad": by_signature(_pad),
    "Conv": _convolution,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": by_signature(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GlobalMaxPool": by_signature(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True)),
    "Resize": _resize,
    "BatchNormalization": by_signature(_batch_norm),
    "LayerNormalization": by_signature(_layer_norm),
    "RMSNormalization": by_signature(_rms_norm),
    "LpNormalization": by_signature(lambda x, *, p, axis: functional.normalize(x, p, axis, torch.finfo(x.dtype).tiny)),
    "InstanceNormalization": by_signature(_group_norm),
    "GroupNormalization": by_signature(_group_norm),
    "LSTM": functools.partial(_recurrent, _lstm_cell, 2),
    "GRU": functools.partial(_recurrent, _gru_cell, 1),
    "RNN": functools.partial(_recurrent, _rnn_cell, 1),
}
