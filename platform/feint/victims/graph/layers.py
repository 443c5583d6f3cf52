"""The `card.json` of format 1, a policy as layers, and the card of format 2 that computes the same."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from feint.base.errors import unknown
from feint.base.settings import Count, Number, Positive, Settings, Whole
from feint.simulators.recipe import Recipe
from feint.victims.convolution import Convolution
from feint.victims.graph.schema import GraphCard

FORMAT = 1


class Layer(Settings):
    type: Literal["conv2d", "linear", "relu", "tanh", "flatten"]
    weight: str | None = None
    bias: str | None = None
    stride: Count = 1
    padding: Whole = 0

    @model_validator(mode="after")
    def _has_weight(self) -> Self:
        if self.type in ("conv2d", "linear") and self.weight is None:
            raise ValueError(f"a {self.type} layer needs a `weight`")
        return self


class LayerHead(Settings):
    kind: Literal["logits", "q_values", "value", "gaussian_mean"]
    layers: tuple[Layer, ...]
    log_std: str | None = None


class Layers(Settings):
    trunk: tuple[Layer, ...] = ()
    heads: dict[str, LayerHead]


class Normalize(Settings):
    mean: str
    std: str
    clip: Positive | None = None


class LayerInput(Settings):
    shape: tuple[Count, ...]
    dtype: str
    scale: Positive | None = None
    normalize: Normalize | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.scale is not None and self.normalize is not None:
            raise ValueError("give `scale` or `normalize`, not both")
        return self


class LayerAction(Settings):
    type: Literal["discrete", "continuous"]
    head: str
    mode: Literal["argmax", "mean", "sample"]
    n: Count | None = None
    shape: tuple[Count, ...] | None = None
    clip: Annotated[tuple[Number | tuple[Number, ...], ...], Field(min_length=2, max_length=2)] | None = None


class LayerCard(Settings):
    format: int
    name: str
    algorithm: str
    description: str | None = None
    env: Recipe
    observation: LayerInput
    network: Layers
    action: LayerAction
    reference: dict[str, Any] | None = None
    source: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _head_acts(self) -> Self:
        kinds = ("logits", "q_values") if self.action.type == "discrete" else ("gaussian_mean",)
        head = self.network.heads.get(self.action.head)
        if head is None or head.kind not in kinds:
            raise ValueError(f"action.head: must name a head of kind {' or '.join(kinds)}")
        return self


def as_graph(card: LayerCard, tensors: Mapping[str, Tensor]) -> tuple[GraphCard, dict[str, Tensor]]:
    graph = _Nodes(tensors)
    observation, stats = card.observation, card.observation.normalize
    named = {"mean": stats.mean, "std": stats.std} if stats else {}
    statistics = {part: graph.keep(graph.given(name)) for part, name in named.items()} or None
    features = graph.through(card.network.trunk, graph.scaled("observation", observation, statistics))
    head = card.network.heads[card.action.head]
    output = graph.through(head.layers, features)
    critic = next((each for each in card.network.heads.values() if each.kind == "value"), None)
    parts = {"logits": output}
    if card.action.type == "continuous":
        low, high = (graph.keep(torch.tensor(bound)) for bound in card.action.clip or (-torch.inf, torch.inf))
        parts = {"mean": output, "low": low, "high": high}
        parts |= {"log_std": graph.keep(graph.given(head.log_std))} if head.log_std else {}
    mode = "sample" if card.action.mode == "sample" else "greedy"
    made = {
        "name": card.name,
        "description": card.description or card.algorithm,
        "env": card.env,
        "inputs": {"": {"name": "observation", "shape": observation.shape, "normalize": statistics}},
        "clip": stats and stats.clip,
        "action": {"type": card.action.type, "mode": mode, "parts": parts},
        "q_values": output if head.kind == "q_values" else None,
        "value": critic and graph.add("squeeze.dim", graph.through(critic.layers, features), -1),
        "graph": graph.nodes,
        "reference": card.reference,
    }
    return GraphCard.parse(made), graph.tensors


class _Nodes:
    """Among the arguments of its methods, a string is the name of a value."""

    def __init__(self, given: Mapping[str, Tensor]) -> None:
        self._given = given
        self.nodes: list[dict[str, Any]] = []
        self.tensors: dict[str, Tensor] = {}

    def given(self, name: str) -> Tensor:
        if name not in self._given:
            raise unknown("tensor in weights.safetensors", name, self._given)
        return self._given[name]

    def keep(self, tensor: Tensor) -> str:
        name = f"tensor{len(self.tensors)}"
        self.tensors[name] = tensor.detach()
        return name

    def add(self, op: str, *args: Any, **kwargs: Any) -> str:
        written = [{"value": part} if isinstance(part, str) else part for part in args]
        self.nodes.append({"name": f"node{len(self.nodes)}", "op": op, "args": written, "kwargs": kwargs})
        return self.nodes[-1]["name"]

    def scaled(self, x: str, observation: LayerInput, statistics: dict[str, str] | None) -> str:
        """As the first layer takes it."""
        if observation.normalize and statistics:
            x = self.add("div.Tensor", self.add("sub.Tensor", x, statistics["mean"]), statistics["std"])
            if clip := observation.normalize.clip:
                x = self.add("clamp.default", x, -clip, clip)
        elif observation.scale not in (None, 1):
            if len(observation.shape) == 3:
                # An image is scaled last, so that a convolution does that as it lays the pixels out.
                return self.add("mul.Tensor", self.add("to.dtype", x, {"torch": "float32"}), observation.scale)
            x = self.add("mul.Tensor", x, observation.scale)
        return self.add("to.dtype", x, {"torch": "float32"})

    def through(self, layers: Sequence[Layer], x: str) -> str:
        for layer in layers:
            if layer.type in ("conv2d", "linear"):
                x = self._weighted(layer, x)
            else:
                x = (
                    self.add("flatten.using_ints", x, 1)
                    if layer.type == "flatten"
                    else self.add(f"{layer.type}.default", x)
                )
        return x

    def _weighted(self, layer: Layer, x: str) -> str:
        weight = self.given(str(layer.weight)).float()
        bias = self.keep(self.given(layer.bias).float()) if layer.bias else None
        if layer.type == "linear":
            return self.add("linear.default", x, self.keep(weight), bias)
        blocked = Convolution(weight, None, layer.stride, layer.padding)
        # `GraphPolicy` runs these two as one call of `blocks`, which also drops the pixels that fill no block.
        x = self.add("pixel_unshuffle.default", x, blocked.block)
        x = self.add("contiguous.default", x, memory_format={"torch": "channels_last"})
        return self.add("conv2d.default", x, self.keep(blocked.weight), bias, [blocked.stride] * 2, [layer.padding] * 2)
