"""Each translated operator agrees with onnxruntime or is refused, even where the inputs at loading show nothing."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from feint.victims.files.onnx.operators import OPERATORS
from feint.victims.files.onnx.runtime import Runtime
from feint.victims.files.onnx.translation import Translation, Untranslatable

ROW, IMAGE, STEPS = (2, 40), (1, 2, 7, 6), (3, 1, 5)
NOTHING = np.float32([])
LSTM = [(1, 16, 5), (1, 16, 4)]


def runtime_of(operator, inputs, opset=17, outputs=1, **attributes):
    """Among `inputs`, the first and any `torch.Size` vary. A tuple is the shape of random weights."""
    rng = np.random.default_rng(0)
    given, weights, names = [], [], []
    for place, each in enumerate(inputs):
        names.append("" if each is None else f"x{place}")
        if isinstance(each, torch.Size):
            given.append(helper.make_tensor_value_info(names[-1], onnx.TensorProto.INT64, each))
        elif not place:
            given.append(helper.make_tensor_value_info(names[-1], onnx.TensorProto.FLOAT, each))
        elif each is not None:
            array = np.float32(rng.normal(size=each)) if isinstance(each, tuple) else np.array(each)
            weights.append(numpy_helper.from_array(array, names[-1]))
    results = [f"y{index}" for index in range(outputs)]
    nodes = [helper.make_node(operator, names, results, **attributes)]
    graph = helper.make_graph(nodes, "g", given, [onnx.ValueInfoProto(name=name) for name in results], weights)
    return Runtime(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)])), results


def assert_agrees(operator, inputs, **settings):
    """It is translated on zeros, and then given halves and whole numbers from -3 to 2, with many ties."""
    runtime, results = runtime_of(operator, inputs, **settings)
    translation = Translation(runtime, [given.zeros() for given in runtime.inputs], results)
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        arrays = [(torch.randint(-6, 5, x.shape, generator=generator) / 2).to(x.dtype) for x in runtime.inputs]
        ours, theirs = translation(arrays), runtime(arrays)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4, equal_nan=True, check_dtype=False)


def grid(operator, inputs, **options):
    return [
        (operator, inputs, dict(zip(options, values, strict=True))) for values in itertools.product(*options.values())
    ]


UNARY = "Abs Acos Asin Atan Ceil Erf Floor Log Reciprocal Round Sign Sqrt Acosh Atanh Softplus Softsign HardSwish Selu"
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
AGREEING = [
    *((name, [ROW], {}) for name in UNARY.split()),
    *grid("ArgMax", [ROW], axis=[0, -1], select_last_index=[0, 1], keepdims=[0, 1]),
    *grid("ArgMin", [ROW], axis=[1], select_last_index=[0, 1]),
    *grid("TopK", [ROW, [9]], largest=[0, 1], outputs=[2]),
    *grid("TopK", [IMAGE, [1]], axis=[-2, 1], outputs=[2]),
    ("TopK", [ROW], {"opset": 9, "k": 30, "outputs": 2}),
    *grid("OneHot", [torch.Size([2, 9]), 2, np.float32([-1, 4])], axis=[-1, 0, -2], opset=[10, 17]),
    ("OneHot", [ROW, np.float32(3), np.float32([0, 1])], {}),
    *grid("Gather", [IMAGE, torch.Size([2, 3])], axis=[2, -1]),
    ("Gather", [IMAGE, -1], {"axis": -2}),
    *grid("GatherElements", [(4, 5), torch.Size([4, 5])], axis=[0, -1]),
    ("GatherND", [(4, 5, 2), torch.Size([6, 2])], {}),
    ("ScatterND", [(4, 5), torch.Size([1, 2]), (1,)], {}),
    *((name, [ROW], {"alpha": 0.5}) for name in ("Elu", "Celu", "LeakyRelu")),
    *((name, [ROW, (40,), (2, 1)], {}) for name in ("Sum", "Max", "Min", "Mean")),
    *((name, [IMAGE], {}) for name in ("Transpose", "Flatten", "Squeeze", "GlobalMaxPool", "Dropout")),
    *grid("Gelu", [ROW], approximate=["none", "tanh"], opset=[20]),
    ("Unsqueeze", [ROW], {"opset": 11, "axes": [1]}),
    ("Expand", [ROW, [3, 1, 1]], {}),
    ("Tile", [ROW, [2, 3]], {}),
    ("RMSNormalization", [IMAGE, (6,)], {"opset": 23, "epsilon": 0.1}),
    ("GroupNormalization", [IMAGE, (2,), (2,)], {"opset": 21, "num_groups": 1}),
    ("InstanceNormalization", [IMAGE, (2,), (2,)], {"epsilon": 0.1}),
    ("Selu", [ROW], {"alpha": 0.5, "gamma": 3.0}),
    ("HardSigmoid", [ROW], {"alpha": 0.4, "beta": 0.1}),
    ("Mod", [torch.Size(ROW), -2], {}),
    ("Mod", [ROW, np.float32(-2)], {"fmod": 1}),
    ("Div", [torch.Size(ROW), 2], {}),
    ("Pow", [ROW, 3], {}),
    ("Cast", [ROW], {"to": onnx.TensorProto.INT32}),
    ("Clip", [ROW, None, np.float32(1)], {}),
    ("Clip", [ROW, np.float32(1), np.float32(-1)], {}),
    ("Clip", [ROW], {"opset": 10, "min": -0.2}),
    *grid("Softmax", [IMAGE], opset=[11, 13], axis=[1, -2, -1]),
    *grid("LogSoftmax", [IMAGE], opset=[11, 13]),
    *grid("ReduceMax", [IMAGE], axes=[[-1], [1, -2]], keepdims=[0, 1]),
    ("ReduceSum", [IMAGE, None], {}),
    ("ReduceLogSumExp", [IMAGE, [-1]], {"opset": 18}),
    ("CumSum", [IMAGE, -2], {}),
    ("Slice", [IMAGE, [-1, 9], [-100, 1], [-1, 2], [-2, -1]], {}),
    ("Slice", [IMAGE, [0, 1], [1, 2], None, [1, 1]], {}),
    ("Split", [IMAGE], {"opset": 18, "axis": -2, "num_outputs": 2, "outputs": 2}),
    *grid("Pad", [IMAGE, [0, 0, 1, 2, 0, 0, 2, 0]], mode=["constant", "reflect", "edge", "wrap"], opset=[19]),
    ("Pad", [IMAGE, [0, 0, -1, 2, 0, 0, 2, 0], np.float32(3)], {}),
    *grid("Conv", [IMAGE, (4, 1, 3, 2)], auto_pad=["VALID", "SAME_UPPER", "SAME_LOWER"], strides=[[2, 1]], group=[2]),
    *grid("Conv", [IMAGE, (4, 2, 1, 1)], auto_pad=["SAME_UPPER", "SAME_LOWER"], strides=[[2, 2]]),
    *grid("MaxPool", [IMAGE], kernel_shape=[[3, 3]], strides=[[2, 2]], pads=[[1, 0, 0, 1]], ceil_mode=[0, 1]),
    *grid(
        "AveragePool",
        [IMAGE],
        kernel_shape=[[3, 3]],
        strides=[[2, 2]],
        ceil_mode=[1],
        count_include_pad=[0, 1],
        opset=[11, 19],
    ),
    *grid("AveragePool", [IMAGE], kernel_shape=[[3, 2]], pads=[[1, 0, 2, 1]], count_include_pad=[0, 1]),
    *grid(
        "Resize",
        [IMAGE, NOTHING, np.float32([1, 1, 1.7, 0.5])],
        coordinate_transformation_mode=COORDINATES,
        nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    ),
    *grid("Resize", [IMAGE, None, None, [1, 2, 1, 9]], coordinate_transformation_mode=COORDINATES, mode=["linear"]),
    *grid("Gemm", [(5, 5), (5, 5), (5,)], transA=[0, 1], transB=[0, 1]),
    *grid("LayerNormalization", [IMAGE, (6,)], axis=[-1, 2], epsilon=[0.1]),
    *grid("LpNormalization", [IMAGE], p=[1, 2], axis=[1]),
    ("LSTM", [STEPS, *LSTM, None, np.int32([3]), None, (1, 1, 4)], {"hidden_size": 4, "outputs": 3}),
    *grid("GRU", [STEPS, (1, 12, 5), (1, 12, 4), (1, 24)], hidden_size=[4], linear_before_reset=[0, 1], outputs=[2]),
    ("RNN", [STEPS, (1, 4, 5), (1, 4, 4)], {"hidden_size": 4}),
    ("Attention", [(1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 4)], {"opset": 23, "is_causal": 1, "scale": 0.3}),
]


@pytest.mark.parametrize(("operator", "inputs", "settings"), AGREEING)
def test_it_agrees_on_ties_negative_indices_and_optional_inputs(operator, inputs, settings):
    assert_agrees(operator, inputs, **settings)


@pytest.mark.parametrize(
    ("operator", "inputs", "settings", "cause"),
    [
        ("Resize", [IMAGE, NOTHING, np.float32([1, 1, 2, 2])], {"mode": "cubic"}, "mode=cubic"),
        ("Resize", [IMAGE, None, None, [1, 2, 3, 3]], {"mode": "linear", "antialias": 1, "opset": 18}, "antialias=1"),
        ("LSTM", [STEPS, *LSTM], {"hidden_size": 4, "clip": 50.0}, "clip=50"),
        ("LSTM", [STEPS, *LSTM], {"hidden_size": 4, "input_forget": 1}, "input_forget=1"),
        ("LSTM", [STEPS, *LSTM], {"hidden_size": 4, "activations": ["Sigmoid", "Relu", "Tanh"]}, "activations="),
        ("LSTM", [STEPS, *LSTM, None, np.int32([2])], {"hidden_size": 4}, "sequence_lens="),
        ("LSTM", [STEPS, *LSTM, None, None, None, None, (1, 12)], {"hidden_size": 4}, "peepholes"),
        ("ReduceSum", [ROW], {"noop_with_empty_axes": 1}, "noop_with_empty_axes=1"),
        ("CumSum", [ROW, 1], {"reverse": 1}, "reverse=1"),
        ("IsInf", [ROW], {"detect_negative": 0}, "detect_negative=0"),
        ("TopK", [ROW, [9]], {"sorted": 0, "outputs": 2}, "sorted=0"),
        ("ScatterND", [(4, 5), torch.Size([1, 2]), (1,)], {"reduction": "add"}, "reduction=add"),
        ("Dropout", [ROW, np.float32(0.01), True], {}, "training_mode=True"),
        ("CumSum", [ROW, torch.Size([])], {}, "`axis` computed from the observation"),
        ("Pad", [ROW, [1, 1], None, [1]], {"opset": 18}, "as it is used"),
    ],
)
def test_what_is_not_read_is_refused_by_name(operator, inputs, settings, cause):
    with pytest.raises(Untranslatable, match=f"operator {operator} (with )?{cause}"):
        assert_agrees(operator, inputs, **settings)


def test_an_entry_cannot_pass_over_an_attribute(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Elu", lambda _: torch.nn.functional.elu)
    assert_agrees("Elu", [ROW], alpha=1.0)
    with pytest.raises(Untranslatable, match=r"alpha=0\.5"):
        assert_agrees("Elu", [ROW], alpha=0.5)
