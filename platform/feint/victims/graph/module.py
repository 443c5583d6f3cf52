"""Runs a card of format 2."""

import dataclasses
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from feint.base.errors import InputError, unknown
from feint.base.trees import Tree, leaves
from feint.victims.actions import Continuous, Discrete, Squashed
from feint.victims.graph.schema import PLAIN, GraphCard, Node
from feint.victims.policy import Decision, Normalizer, Policy

DISTRIBUTIONS: dict[str, Any] = {"discrete": Discrete, "continuous": Continuous, "squashed": Squashed}
CONSTANTS = (torch.dtype, torch.memory_format, torch.layout, float)
Values = dict[str, Any]
_RECURRENT = ("lstm.input", "gru.input")
_WEIGHTED = ("conv", "matmul", "mm.", "addmm", "lstm", "gru")
_REARRANGING = ("t", "transpose", "permute", "numpy_T")
_FACTORIES = ("arange", "scalar_tensor", "zeros", "ones", "full")


class GraphPolicy(Policy):
    def __init__(self, card: GraphCard, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._card = card
        self._tensors = dict(tensors)
        self.recipe = card.env
        self.action_mode = card.action.mode
        self.observation_shape = card.inputs[""].shape if "" in card.inputs else None
        for name in _weights(card) & tensors.keys():
            self._tensors[name] = nn.Parameter(tensors[name])
        self._learned = nn.ParameterList(self._tensors[name] for name in sorted(_weights(card) & tensors.keys()))
        self._known = {*tensors, *(given.name for given in card.inputs.values()), *(part.name for part in card.memory)}
        self._initial = tuple(self._value(part.initial)(self._tensors) for part in card.memory)
        self._steps = [self._compiled(node) for node in card.graph]
        for name in filter(
            None, (card.q_values, card.value, *card.action.parts.values(), *(part.next for part in card.memory))
        ):
            self._value(name)
        if scaled := {path: given.normalize for path, given in card.inputs.items() if given.normalize}:
            mean = {path: self._value(names.mean)(self._tensors) for path, names in scaled.items()}
            std = {path: self._value(names.std)(self._tensors) for path, names in scaled.items()}
            self.normalizer = Normalizer(mean, std, card.clip)

    def _value(self, name: str) -> Callable[[Values], Any]:
        if name not in self._known:
            raise unknown("value", name, self._known)
        return operator.itemgetter(name)

    def _argument(self, written: Any) -> Callable[[Values], Any]:
        if isinstance(written, list):
            items = [self._argument(item) for item in written]
            return lambda values: [item(values) for item in items]
        if not isinstance(written, dict):
            return lambda _: written
        if "value" in written:
            return self._value(written["value"])
        name = str(written.get("torch"))
        constant = -torch.inf if name == "-inf" else vars(torch).get(name)
        if not isinstance(constant, CONSTANTS):
            raise InputError(f"{written} is no value and no constant; export the card again")
        return lambda _: constant

    def _compiled(self, node: Node) -> Callable[[Values], None]:
        function = self._function(node)
        arguments = self._argument(list(node.args))
        keywords = {key: self._argument(written) for key, written in node.kwargs.items()}
        self._known.add(node.name)

        def step(values: Values) -> None:
            values[node.name] = function(*arguments(values), **{key: get(values) for key, get in keywords.items()})

        return step

    def _function(self, node: Node) -> Callable[..., Any]:
        if node.op == "linear.default" and node.args[1:] and all(_is_in(self._tensors, part) for part in node.args[1:]):
            # As a layer, so that AAT's critics find the policy's last features as they do in any other.
            return self._layer(*(self._tensors[part["value"]] for part in node.args[1:]))  # type: ignore[index, call-overload]
        return operation(node.op)

    def _layer(self, weight: Tensor, bias: Tensor | None = None) -> Callable[..., Tensor]:
        layer = linear(weight, bias)
        self.add_module(f"linear {len(self._known) + 1}", layer)
        return lambda inputs, *_: layer(inputs)

    def initial_memory(self, batch: int) -> Tree:
        return tuple(torch.stack([initial] * batch) for initial in self._initial) or None

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        card = self._card
        found = leaves(observation)
        values: Values = self._tensors | {given.name: found[path] for path, given in card.inputs.items()}
        values |= {part.name: held for part, held in zip(card.memory, memory or (), strict=True)}
        for step in self._steps:
            step(values)
        kind = DISTRIBUTIONS[card.action.type]
        actions = kind(*(values.get(card.action.parts.get(part.name, "")) for part in dataclasses.fields(kind)))
        memory = tuple(values[part.next] for part in card.memory) or None
        return Decision(actions, values.get(card.q_values or ""), values.get(card.value or ""), memory)


def _weights(card: GraphCard) -> set[str]:
    """Those outside its linear layers, which training from this card must find among its parameters."""
    sources = {node.name: node.args[0] for node in card.graph if node.op.partition(".")[0] in _REARRANGING}
    waiting: list[Any] = [part for node in card.graph if node.op.startswith(_WEIGHTED) for part in node.args]
    names = set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and "value" in part:
            names.add(part["value"])
            waiting.append(sources.get(part["value"]))
    return names


def operation(op: str) -> Callable[..., Any]:
    if op in PLAIN:
        return PLAIN[op]
    name, _, overload = op.partition(".")
    packet = getattr(torch.ops.aten, name)
    if overload not in packet.overloads():
        raise unknown(f"overload of {name}", overload, packet.overloads())
    function = getattr(packet, overload)
    if op in _RECURRENT:
        return partial(_recurrent, function)
    return partial(_made_on_device, function) if name in _FACTORIES else function


def _recurrent(function: Callable[..., Any], *arguments: Any) -> Any:
    """cuDNN gives no gradient in evaluation mode. Without dropout the two modes compute the same."""
    inputs, state, weights, has_biases, layers, dropout, train, *rest = arguments
    if inputs.is_cuda:
        dropout = 0.0
        train = True
    return function(inputs, state, weights, has_biases, layers, dropout, train, *rest)


def _made_on_device(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
    """A card names no device, and ATen's own operations do not look at torch's default."""
    return function(*arguments, **keywords | {"device": torch.get_default_device()})


def _is_in(tensors: Mapping[str, Tensor], written: Any) -> bool:
    return isinstance(written, dict) and written.get("value") in tensors


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = nn.Parameter(weight)
    if bias is not None:
        layer.bias = nn.Parameter(bias)
    return layer
