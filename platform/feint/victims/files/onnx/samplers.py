"""Opens up the end of an ONNX graph, where it chooses or samples its action.

What the action is made from becomes further outputs. A draw among discrete actions becomes the likeliest one, and the
noise of a Gaussian becomes an input. The graph's own outputs are then greedy, and feint can sample with its own seeds.
Draws anywhere else are part of the network, and stay.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from feint.victims.files.onnx.runtime import DRAWING, sources_in
from feint.victims.files.side_inputs import is_noise_name
from feint.victims.graph.dependence import DRAW
from feint.victims.networks.network import behind

NOISE = "the noise that it draws"
_REARRANGING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_LINKING = (*_REARRANGING, "Tanh", "Clip", "Min", "Max", "Add", "Sub", "Mul", "Div")
_NORMAL = ("RandomNormal", "RandomNormalLike")


def opened(original: onnx.ModelProto, discrete: bool) -> tuple[onnx.ModelProto, bool]:
    """The changed copy, and whether a draw was taken out of it."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    surgery = _Surgery(model.graph)
    for output in original.graph.output:
        (surgery.expose_scores if discrete else surgery.expose_gaussian)(output.name)
    surgery.finish()
    return model, bool(surgery.replaced)


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


class _Surgery:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._makers = {name: node for node in graph.node for name in node.output}
        self._sources = sources_in(graph)
        self._names = (f"feint's {count}" for count in itertools.count())
        self._added: list[onnx.NodeProto] = []
        self.replaced: dict[str, list[onnx.NodeProto]] = {}
        """By the name of a draw, the nodes that take its place."""

    def _maker(self, name: str) -> onnx.NodeProto:
        """Of an input or a weight, it is blank."""
        return self._makers.get(name) or onnx.NodeProto()

    def _add(self, operator: str, inputs: Iterable[str], output: str = "", **attributes: Any) -> str:
        self._added.append(helper.make_node(operator, list(inputs), [output or next(self._names)], **attributes))
        return self._added[-1].output[0]

    def _constant(self, values: Any, dtype: type = np.float32) -> str:
        return self._add("Constant", [], value=numpy_helper.from_array(np.array(values, dtype, ndmin=1)))

    def _expose(self, value: str, name: str) -> None:
        self._graph.output.append(onnx.ValueInfoProto(name=self._add("Identity", [value], name)))

    @contextmanager
    def _replacing(self, name: str) -> Iterator[None]:
        """The nodes that are added inside take the place of this value's maker, and the last of them gives it."""
        outside, self._added = self._added, []
        yield
        self._added[-1].output[0] = name
        self.replaced[name], self._added = self._added, outside

    def finish(self) -> None:
        nodes = [each for node in self._graph.node for each in self.replaced.get(node.output[0], [node])]
        # A copy, since clearing the list would take its nodes with it.
        rebuilt = onnx.GraphProto(node=[*nodes, *self._added])
        del self._graph.node[:]
        self._graph.node.extend(rebuilt.node)
        if any(NOISE in node.input for node in rebuilt.node):
            self._graph.input.append(helper.make_tensor_value_info(NOISE, onnx.TensorProto.FLOAT, [1]))

    def expose_scores(self, output: str) -> None:
        choosers = [self._maker(name) for name in self._pieces(output)]
        if not all(map(_chooses_the_first_best, choosers)):
            return
        pieces = []
        are_logits = True
        for chooser in choosers:
            had_noise = self._remove_gumbel(chooser.input[0])
            scores, normalised = self._before_softmax(chooser.input[0])
            are_logits &= normalised or had_noise or chooser.op_type == "Multinomial"
            pieces.append(self._add("Flatten", [self._add("Cast", [scores], to=onnx.TensorProto.FLOAT)], axis=0))
            if chooser.op_type == "Multinomial":
                with self._replacing(chooser.output[0]):
                    best = self._add("ArgMax", chooser.input, axis=1, keepdims=1)
                    self._add("Cast", [best], to=_attribute(chooser, "dtype", onnx.TensorProto.INT32))
        self._expose(self._add("Concat", pieces, axis=1), behind(output, "logits" if are_logits else "scores"))

    def _pieces(self, name: str) -> list[str]:
        """The values that it only puts side by side."""
        node = self._maker(name)
        if node.op_type == "Concat":
            return [piece for part in node.input for piece in self._pieces(part)]
        return self._pieces(node.input[0]) if node.op_type in (*_REARRANGING, "Transpose") else [name]

    def _remove_gumbel(self, name: str) -> bool:
        """Whether these scores had the noise that makes their largest a sample: two logarithms of a uniform draw."""
        node = self._maker(name)
        if node.op_type in (*_REARRANGING, "Split", "Slice", "Softmax"):
            return self._remove_gumbel(node.input[0])
        for logits, noise in itertools.permutations(node.input) if node.op_type in ("Add", "Sub") else ():
            is_noise = self._sources.get(noise) == {DRAW} and (node.op_type == "Add" or noise == node.input[1])
            if is_noise and DRAW not in self._sources.get(logits, ()):
                steps = [each.op_type for each in self._since_a_draw(noise)]
                if steps.count("Log") == 2 and any(step.startswith("RandomUniform") for step in steps):
                    self.replaced[name] = [helper.make_node("Identity", [logits], [name])]
                    return True
        return False

    def _before_softmax(self, name: str) -> tuple[str, bool]:
        """A softmax flattens the gradient and keeps the order. The flag says whether the result is logits."""
        node = self._maker(name)
        if node.op_type == "Log":
            node = self._maker(node.input[0])
        while node.op_type in ("Reshape", "Flatten", "Identity"):
            node = self._maker(node.input[0])
        return (node.input[0], True) if node.op_type == "Softmax" else (name, node.op_type == "LogSoftmax")

    def expose_gaussian(self, output: str) -> None:
        node = self._maker(output)
        while node.op_type in _LINKING:
            for mean, spread in itertools.permutations(node.input) if node.op_type == "Add" else ():
                if self._open_sum(output, mean, spread):
                    return
            varying = [name for name in node.input if self._sources.get(name)]
            node = self._maker(varying[0] if len(varying) == 1 else "")

    def _open_sum(self, output: str, mean: str, spread: str) -> bool:
        """Whether it is `mean + std * noise`."""
        product = self._maker(spread)
        factors = itertools.permutations(product.input) if product.op_type == "Mul" else ()
        for noise, std in (*factors, (spread, "")):
            sources = self._sources.get(noise, set())
            others = self._sources.get(mean, set()) | self._sources.get(std, set())
            if len(sources) != 1 or sources & others or not self._sources.get(mean):
                continue
            draws = [node for node in self._since_a_draw(noise) if node.op_type.startswith(DRAWING)]
            if DRAW in sources and draws and all(draw.op_type in _NORMAL for draw in draws):
                for draw in draws:
                    self._take_from_the_input(draw)
            elif DRAW in sources or not (is_noise_name(*sources) or self._maker(std).op_type in ("Exp", "Softplus")):
                continue
            self._expose(mean, behind(output, "mean"))
            # Without a factor, the deviation is the draw's own.
            self._expose(std or self._constant(_attribute(self._maker(noise), "scale", 1)), behind(output, "std"))
            return True
        return False

    def _since_a_draw(self, name: str) -> list[onnx.NodeProto]:
        """The nodes that lead from any draw to this value, the draws included."""
        if DRAW not in self._sources.get(name, ()):
            return []
        node = self._maker(name)
        earlier = () if node.op_type.startswith(DRAWING) else node.input
        return [node, *(each for part in earlier for each in self._since_a_draw(part))]

    def _take_from_the_input(self, draw: onnx.NodeProto) -> None:
        with self._replacing(draw.output[0]):
            scaled = self._add("Mul", [NOISE, self._constant(_attribute(draw, "scale", 1))])
            shifted = self._add("Add", [scaled, self._constant(_attribute(draw, "mean", 0))])
            cast = self._add("Cast", [shifted], to=_attribute(draw, "dtype", onnx.TensorProto.FLOAT))
            shape = self._add("Shape", draw.input) if draw.input else self._constant(_attribute(draw, "shape", []), int)
            self._add("Expand", [cast, shape])


def _chooses_the_first_best(node: onnx.NodeProto) -> bool:
    if node.op_type == "Multinomial":
        return bool(_attribute(node, "sample_size", 1) == 1)
    return node.op_type == "ArgMax" and not _attribute(node, "select_last_index", 0)
