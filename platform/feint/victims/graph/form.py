"""The one form of graph: operations in order, each of which gives a new value and changes no other."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from feint.base.trees import Tree, tree_map
from feint.victims.convolution import blocks

PLAIN = {name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv")}
"""Python's own operations, for lists and sizes. They are written without an overload."""
_FUNCTIONS = PLAIN | {
    "blocks": blocks,
    # A call of ATen's own takes a microsecond longer, which shows in a small network.
    **{f"{name}.default": getattr(torch, name) for name in ("relu", "tanh", "clamp")},
    **{f"{name}.Tensor": getattr(torch, name) for name in ("sub", "div")},
    "linear.default": nn.functional.linear,
    "to.dtype": Tensor.to,
    "float": Tensor.float,
}


class Name(str):
    """Among arguments or outputs, it stands for the value of an input, a tensor or an earlier node."""

    __slots__ = ()


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    dtype: torch.dtype


class Node(NamedTuple):
    name: Name
    op: str
    """`name.overload` in ATen, or one of `PLAIN`."""
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any = None
    """If it was recorded, the `Spec` of what it gave then, or a list of them."""

    @property
    def kind(self) -> str:
        return self.op.partition(".")[0]


Call: TypeAlias = Callable[[Node, list[Any], dict[str, Any]], Any]
"""From a node and the values of its arguments to its own value. Values may be tensors, bounds, code or anything."""


def compute(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _function(node.op)(*args, **kwargs)


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[Name]
    tensors: dict[str, Any]
    """The weights and other constants, by name."""
    nodes: Sequence[Node]
    outputs: Tree
    """With a `Name` at each leaf."""
    reads: Sequence[Name] = ()
    """The values that reached Python or a shape as it was recorded, from where they may have decided anything."""

    def run(self, inputs: Iterable[Any], call: Call = compute) -> Tree:
        values = self.tensors.copy()
        values.update(zip(self.inputs, inputs, strict=True))
        # The usual cases of `_filled` and `compute` are written out, since each call shows in a small network.
        for node in self.nodes:
            name, op, args, kwargs, _ = node
            given = []
            for part in args:
                given.append(values[part] if type(part) is Name else _filled(part, values))
            if call is compute and not kwargs:
                values[name] = _function(op)(*given)
            else:
                values[name] = call(node, given, _filled(kwargs, values))
        return _filled(self.outputs, values)

    def giving(self, outputs: Tree) -> "Graph":
        """With only what these outputs need, which leaves out a critic that nobody asked for."""
        wanted = set(names_in(outputs))
        nodes = []
        for node in reversed(self.nodes):
            if node.name in wanted:
                wanted.update(names_in([node.args, node.kwargs]))
                nodes.append(node)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in wanted}
        return replace(self, tensors=tensors, nodes=nodes[::-1], outputs=outputs)


def names_in(held: Any) -> Iterator[Name]:
    if type(held) is Name:
        yield held
    elif isinstance(held, (list, tuple, dict)):
        for part in held.values() if isinstance(held, dict) else held:
            yield from names_in(part)


def _filled(held: Any, values: Mapping[str, Any]) -> Any:
    if held is None or type(held) is float:
        return held
    if type(held) is list:
        return [values[part] if type(part) is Name else _filled(part, values) for part in held]
    if type(held) is Name:
        return values[held]
    if type(held) is dict:
        return {key: _filled(part, values) for key, part in held.items()}
    return tree_map(values.get, held) if isinstance(held, (tuple, dict)) else held


@cache
def operator_of(op: str) -> Any:
    """An operator from outside ATen has its namespace before its name."""
    *namespace, name, overload = op.split(".")
    return getattr(getattr(getattr(torch.ops, namespace[0] if namespace else "aten"), name), overload)


def arguments_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """By name, defaults included."""
    parameters = operator._schema.arguments
    given = {parameter.name: parameter.default_value for parameter in parameters if parameter.has_default_value()}
    given |= {parameter.name: value for parameter, value in zip(parameters, args, strict=False)}
    return {**given, **kwargs}


@cache
def _function(op: str) -> Callable[..., Any]:
    if op in _FUNCTIONS:
        return _FUNCTIONS[op]
    function = operator_of(op)._op
    if op in ("lstm.input", "gru.input"):
        return partial(_recurrent, function)
    parameters = {parameter.name for parameter in operator_of(op)._schema.arguments}
    return partial(_made_on_device, function) if "device" in parameters and "self" not in parameters else function


def _recurrent(function: Callable[..., Any], *args: Any) -> Any:
    """cuDNN gives no gradient in evaluation mode. Without dropout the two modes compute the same."""
    inputs, state, weights, has_biases, layers, dropout, train, *rest = args
    if inputs.is_cuda:
        dropout = 0.0
        train = True
    return function(inputs, state, weights, has_biases, layers, dropout, train, *rest)


def _made_on_device(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A graph names no device, and ATen's own operations do not look at torch's default."""
    return function(*args, **kwargs | {"device": torch.get_default_device()})
