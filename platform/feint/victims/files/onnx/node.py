"""A node of an ONNX graph, which keeps account of what its translation has read."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor

Function = Callable[..., Any]
Shapes = list[tuple[int, ...]]


class Unsupported(Exception):
    """The message ends the sentence "feint has no torch form of this operator"."""


class OnnxNode:
    """A setting is an attribute, or in later versions of ONNX often a constant input of that name."""

    def __init__(self, proto: onnx.NodeProto, version: int, constants: dict[str, Any], values: dict[str, Any]) -> None:
        """`values` are those of the graph on one observation."""
        self.version = version
        self.input_shapes: Shapes = [values[name].shape if name else () for name in proto.input]
        self.shapes: Shapes = [values[name].shape for name in proto.output if name]
        """Of its outputs."""
        self.constants: list[np.ndarray | None] = [constants.get(name) for name in proto.input]
        """For each input, its value unless that varies."""
        self._inputs = list(proto.input)
        self._attributes = {attribute.name: _value(attribute) for attribute in proto.attribute}
        schema = onnx.defs.get_schema(proto.op_type, version)
        self.declared = {name: _value(each.default_value) for name, each in schema.attributes.items()}
        """The attributes that it may have, each with ONNX's default or None."""
        self._places = {each.name.lower(): place for place, each in enumerate(schema.inputs[: len(proto.input)])}
        self._read: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        """A setting of which every value is handled. `default` is for where ONNX declares none."""
        self._read.add(name)
        if name in self._places and self._inputs[self._places[name]]:
            if (constant := self.constants[self._places[name]]) is None:
                raise Unsupported(f"with `{name}` computed from the observation")
            return constant.tolist()
        value = self._attributes.get(name, self.declared.get(name))
        return default if value is None else value

    def choice(self, name: str, handled: Sequence[Any]) -> Any:
        """A setting of which only some values are handled. Where ONNX declares no default, that is the first."""
        value = self.get(name, handled[0])
        if value not in handled:
            raise Unsupported(f"with {name}={value}")
        return value

    def shown_by_shapes(self, *names: str) -> None:
        """These settings decide only the shapes of inputs and outputs, which are known."""
        for name in names:
            self.get(name)

    def operands(self) -> list[str]:
        """The inputs that were not read as settings. Raises if an attribute that matters was not read at all."""
        for name, value in self._attributes.items():
            if name not in self._read and value != self.declared.get(name):
                raise Unsupported(f"with {name}={value}")
        settings = {self._places.get(name) for name in self._read}
        names = [name for place, name in enumerate(self._inputs) if place not in settings]
        while not names[-1]:
            names.pop()
        return names


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


Translator = Callable[[OnnxNode], Function]
"""It reads the node's settings, and makes a function of its other inputs."""


def by_signature(function: Function) -> Translator:
    """It is given the attributes that it names, a setting for each keyword-only parameter, and perhaps `shapes`."""
    spec = inspect.getfullargspec((lambda: None) if inspect.isbuiltin(function) else function)
    defaults = spec.kwonlydefaults or {}

    def make(node: OnnxNode) -> Function:
        names = [*(name for name in spec.args if name in node.declared), *spec.kwonlyargs]
        settings = {name: node.shapes if name == "shapes" else node.get(name, defaults.get(name)) for name in names}
        return partial(function, **settings)

    return make


def as_tensor(array: np.ndarray) -> Tensor:
    """Half precision is computed in float32, as onnxruntime does on a CPU."""
    return torch.tensor(array.astype(np.float32) if array.dtype == np.float16 else np.array(array))
