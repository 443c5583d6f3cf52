"""An ONNX graph as torch operations, for the shapes that it has on one observation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from feint.base.temporary import temporary_folder
from feint.victims.files.onnx.node import OnnxNode, Unsupported, as_tensor
from feint.victims.files.onnx.operators import OPERATORS
from feint.victims.files.onnx.runtime import Runtime, session_of, sources_in
from feint.victims.files.program import Program
from feint.victims.graph.form import Graph, Name, Node
from feint.victims.networks.network import Outputs, close


class Untranslatable(Exception):
    """The message names the operator."""


class Translation(Program):
    """Whatever depends only on shapes and weights is computed once, by onnxruntime. So no operator computes a shape."""

    def __init__(self, runtime: Runtime, arrays: Sequence[Tensor], wanted: Sequence[str]) -> None:
        """`arrays` are real inputs, on which each node is compared. Only the `wanted` outputs are computed."""
        super().__init__()
        self.inputs = runtime.inputs
        feed = runtime.feed(arrays)
        model = _simplified(runtime.model, feed)
        nodes = _varying_nodes(model.graph, wanted)
        self.operators = [node.op_type for node in nodes]
        for node in nodes:
            if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
                raise Untranslatable(f"feint has no torch form of its operator {node.op_type}")
        read = [*wanted, *(name for node in nodes for name in (*node.input, *node.output) if name)]
        expected = _values(model, feed, read)
        halves = any(value.dtype == np.float16 for value in expected.values())
        self.tolerance = 2e-2 if halves else 1e-4
        varying = {*feed, *(name for node in nodes for name in node.output)}
        constants = {name: value for name, value in expected.items() if name not in varying}
        self.layers = nn.ModuleList()
        self._functions: dict[Name, Callable[..., Any]] = {}
        version = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        translated = [each for node in nodes for each in self._translated(node, version, constants, expected)]
        outputs = {name: Name(name) for name in wanted}
        graph = Graph([Name(given.name) for given in self.inputs], constants, translated, outputs).giving(outputs)
        self.graph = replace(graph, tensors={name: as_tensor(array) for name, array in graph.tensors.items()})

    def _translated(
        self, node: onnx.NodeProto, version: int, constants: dict[str, Any], expected: dict[str, Any]
    ) -> list[Node]:
        try:
            described = OnnxNode(node, version, constants, expected)
            function = OPERATORS[node.op_type](described)
            operands = described.operands()
            if isinstance(function, nn.Linear):
                self.layers.append(function)
                operands = operands[:1]
            with torch.no_grad():
                found = function(*(as_tensor(expected[name]) if name else None for name in operands))
            places = {name: index for index, name in enumerate(node.output) if name}
            results = [(_as_tuple(found)[index], as_tensor(expected[name])) for name, index in places.items()]
        except Exception as error:
            use = error if isinstance(error, Unsupported) else "as it is used"
            raise Untranslatable(f"feint has no torch form of its operator {node.op_type} {use}") from error
        if not all(close(ours, theirs, 10 * self.tolerance) for ours, theirs in results):
            raise Untranslatable(f"in torch its operator {node.op_type} gives other outputs")
        whole = Name(node.output[0] if isinstance(found, Tensor) else f"the outputs of node {len(self._functions)}")
        self._functions[whole] = function
        parts = [Node(Name(name), "getitem", [whole, index], {}) for name, index in places.items() if name != whole]
        return [Node(whole, node.op_type, [Name(name) if name else None for name in operands], {}), *parts]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        inputs = (array.float() if array.dtype == torch.float16 else array for array in arrays)
        return self.graph.run(inputs, lambda node, args, _: self._functions.get(node.name, getitem)(*args))


def _as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def _simplified(original: onnx.ModelProto, feed: dict[str, np.ndarray]) -> onnx.ModelProto:
    """With the shapes of these inputs built in, which also settles any branch on a shape."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    inputs = [value for value in model.graph.input if value.name in feed]
    for value in inputs:
        for axis, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True):
            axis.dim_value = size
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    with temporary_folder() as folder:
        session_of(model, simplified=folder / "model.onnx")
        return onnx.load(folder / "model.onnx")


def _varying_nodes(graph: onnx.GraphProto, wanted: Sequence[str]) -> list[onnx.NodeProto]:
    """In order, those that the wanted outputs need and that depend on the inputs' values or on a draw.

    That includes a node of which only the shape is read. Its shape is fixed only if it can be translated.
    """
    sources = sources_in(graph)
    needed = set(wanted)
    kept = []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(name for name in node.input if name)
            kept += [node] if any(map(sources.get, node.output)) else []
    return kept[::-1]


def _values(model: onnx.ModelProto, feed: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """What onnxruntime computes for these names. The model's outputs are replaced."""
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | feed
    computed = list(dict.fromkeys(name for name in names if name not in known))
    if not computed:
        return known
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed)
    return known | dict(zip(computed, session_of(model).run(computed, feed), strict=True))
