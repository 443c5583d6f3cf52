"""A node of an ONNX graph, which keeps account of what its translation has read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor

Function = Callable[..., Any]


class Unsupported(Exception):
    """The message ends the sentence "feint has no torch form of this operator"."""


class OnnxNode:
    """A setting is an attribute, or in later versions of ONNX often the constant input at `place`."""

    def __init__(self, proto: onnx.NodeProto, version: int, constants: dict[str, Any], values: dict[str, Any]) -> None:
        """`values` are those of the graph on one observation."""
        self.version = version
        self.input_shapes: list[tuple[int, ...]] = [values[name].shape if name else () for name in proto.input]
        self.shapes = [values[name].shape for name in proto.output if name]
        """Of its outputs."""
        self.constants: list[np.ndarray | None] = [constants.get(name) for name in proto.input]
        """For each input, its value unless that varies."""
        self._inputs = list(proto.input)
        self._attributes = {attribute.name: _value(attribute) for attribute in proto.attribute}
        declared = onnx.defs.get_schema(proto.op_type, version).attributes
        self._defaults = {
            name: _value(each.default_value) for name, each in declared.items() if each.default_value.name
        }
        self._read: set[str] = set()
        self._setting_places: set[int] = set()

    def get(self, name: str, default: Any = None, place: int | None = None) -> Any:
        """A setting of which every value is handled. `default` is for where ONNX declares none."""
        self._read.add(name)
        if place is not None and place < len(self._inputs):
            self._setting_places.add(place)
            if (constant := self.constants[place]) is not None:
                return constant.tolist()
            if self._inputs[place]:
                raise Unsupported(f"with `{name}` computed from the observation")
        return self._attributes.get(name, self._defaults.get(name, default))

    def choice(self, name: str, handled: Sequence[Any], place: int | None = None) -> Any:
        """A setting of which only some values are handled. Where ONNX declares no default, that is the first."""
        value = self.get(name, handled[0], place)
        if value not in handled:
            raise Unsupported(f"with {name}={value}")
        return value

    def shown_by_shapes(self, *names: str, place: int | None = None) -> None:
        """These settings decide only the shapes of inputs and outputs, which are known."""
        for name in names:
            self.get(name, place=place)

    def operands(self) -> list[str]:
        """The inputs that were not read as settings. Raises if an attribute that matters was not read at all."""
        for name, value in self._attributes.items():
            if name not in self._read and value != self._defaults.get(name):
                raise Unsupported(f"with {name}={value}")
        names = [name for place, name in enumerate(self._inputs) if place not in self._setting_places]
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


def as_tensor(array: np.ndarray) -> Tensor:
    """Half precision is computed in float32, as onnxruntime does on a CPU."""
    return torch.tensor(array.astype(np.float32) if array.dtype == np.float16 else np.array(array))
