"""The translation of ONNX into torch, against the modules that torch's two exporters were given."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

import formats
from feint.victims.files.onnx.operators import OPERATORS
from feint.victims.files.onnx.runtime import Runtime, read
from feint.victims.files.onnx.translation import Translation, Untranslatable


class Everything(nn.Module):
    """The layers and functions that policies are made of."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.PReLU(), nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(4)),
            *(nn.Conv2d(4, 4, 2, padding="same", groups=2), nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1)),
        )
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.gru, self.lstm, self.line = nn.GRU(4, 4), nn.LSTM(4, 4), nn.Conv1d(2, 2, 3, dilation=2)

    def forward(self, x):
        row = self.image(x).flatten(1)
        steps = self.attention(x[:, 0, :3, :4]).transpose(0, 1)
        names = "elu selu celu silu mish softplus softsign hardswish hardsigmoid leaky_relu hardtanh normalize"
        parts = [getattr(functional, name)(row) for name in names.split()]
        parts += [row.log_softmax(1), row.softmax(1), row.cumsum(1), row.where(row > 0.1, -row.abs().sqrt())]
        parts += [row.logsumexp(1), row.amax(1), row.std(1), row[:, [2, 0]], row[:, ::2].repeat(1, 2), row.sin() ** 2]
        parts += [self.gru(steps)[0][-1], self.lstm(steps)[0][-1:].squeeze(0), self.line(x[:, :, 0])]
        parts += [functional.pad(x, (1, 0, 0, 2), "reflect").mean((1, 2)), torch.minimum(*row.chunk(2, 1))]
        parts.append(row.topk(2)[0])
        return torch.cat([part.reshape(x.shape[0], -1) for part in parts], 1)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "opset_version": 14, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
        {"dynamo": False, "opset_version": 20},
        {"dynamo": True},
    ],
)
def test_outputs_and_gradients_are_the_modules_own(options, tmp_path):
    torch.manual_seed(0)
    module, example = Everything().eval(), torch.randn(1, 2, 9, 9)
    model = read(formats.save(module, (example,), tmp_path / "p.onnx", **options))[0]
    translation = Translation(Runtime(model), [example], [model.graph.output[0].name])
    seen = torch.randn(1, 2, 9, 9, requires_grad=True)
    (ours,), theirs = translation([seen]).values(), module(seen)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(output.square().sum(), seen) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def translated(operator, shape, constants=(), opset=17, **attributes):
    """Making it compares it with onnxruntime."""
    rng = np.random.default_rng(0)
    arrays = [np.float32(rng.normal(size=each)) if isinstance(each, tuple) else np.array(each) for each in constants]
    weights = [numpy_helper.from_array(array, f"c{index}") for index, array in enumerate(arrays)]
    node = helper.make_node(operator, ["x", *(weight.name for weight in weights)], ["y"], **attributes)
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph([node], "g", [given], [onnx.ValueInfoProto(name="y")], weights)
    runtime = Runtime(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]))
    first, second = (torch.tensor(rng.uniform(-0.9, 0.9, shape)).float() for _ in range(2))
    return Translation(runtime, [first], ["y"])([second])["y"], runtime([second])["y"]


IMAGE = (1, 2, 7, 6)


@pytest.mark.parametrize(
    ("operator", "shape", "constants", "settings"),
    [
        *((name, (1, 5), (), {}) for name in ("Acos", "Atanh", "Erf", "Reciprocal", "Sinh", "Floor", "Sign", "ArgMin")),
        ("Conv", IMAGE, [(3, 2, 4, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", IMAGE, [(3, 2, 2, 2), (3,)], {"auto_pad": "SAME_LOWER"}),
        ("MaxPool", IMAGE, (), {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", IMAGE, (), {"kernel_shape": [3, 3], "pads": [1, 0, 1, 1]}),
        ("Softmax", IMAGE, (), {"opset": 11, "axis": 2}),
        ("Clip", (1, 5), (), {"opset": 10, "min": -0.2, "max": 0.3}),
        ("Slice", IMAGE, (), {"opset": 9, "starts": [1], "ends": [-1], "axes": [2]}),
        ("Slice", IMAGE, [[-1], [-100], [1], [-1]], {}),
        ("Pad", IMAGE, (), {"opset": 10, "pads": [0, 0, 1, 2, 0, 0, 0, 1], "value": 0.5}),
        ("Gemm", (1, 5), [(5, 3), (1, 3)], {"alpha": 0.5, "beta": 2.0}),
        ("Gather", IMAGE, [[[0, -1], [2, 2]]], {"axis": -2}),
        ("GRU", (3, 1, 5), [(1, 12, 5), (1, 12, 4), (1, 24)], {"hidden_size": 4}),
        ("RNN", (3, 1, 5), [(1, 4, 5), (1, 4, 4)], {"hidden_size": 4, "activations": ["Relu"]}),
        ("ReduceL1", IMAGE, (), {"axes": [1, 3], "keepdims": 0}),
        ("ReduceSumSquare", IMAGE, [[2]], {"opset": 18}),
        ("Resize", IMAGE, [np.float32([]), np.float32([1, 1, 2, 2])], {"mode": "linear"}),
        ("Attention", (1, 2, 3, 4), [(1, 2, 5, 4), (1, 2, 5, 4)], {"opset": 23}),
        ("LpNormalization", (1, 5), (), {"p": 1}),
        ("Einsum", (1, 5), [(5, 2)], {"equation": "bi,ij->bj"}),
    ],
)
def test_settings_that_other_exporters_use(operator, shape, constants, settings):
    torch.testing.assert_close(*translated(operator, shape, constants, **settings), atol=1e-4, rtol=1e-4)


def test_a_node_that_torch_computes_otherwise_is_named(monkeypatch):
    with pytest.raises(Untranslatable, match="operator GRU"):
        translated("GRU", (3, 1, 5), [(1, 12, 5), (1, 12, 4)], hidden_size=4, direction="reverse")
    monkeypatch.setitem(OPERATORS, "Tanh", lambda _: torch.sin)
    with pytest.raises(Untranslatable, match="Tanh gives other outputs"):
        translated("Tanh", (1, 5))
