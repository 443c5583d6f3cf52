"""The `card.json` of format 1: a policy as layers."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from feint.base.settings import Count, Number, Positive, Settings, Whole
from feint.simulators.recipe import Recipe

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


class Head(Settings):
    kind: Literal["logits", "q_values", "value", "gaussian_mean"]
    layers: tuple[Layer, ...]
    log_std: str | None = None


class Network(Settings):
    trunk: tuple[Layer, ...] = ()
    heads: dict[str, Head]


class Normalize(Settings):
    mean: str
    std: str
    clip: Positive | None = None


class Observation(Settings):
    shape: tuple[Count, ...]
    dtype: str
    scale: Positive | None = None
    normalize: Normalize | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.scale is not None and self.normalize is not None:
            raise ValueError("give `scale` or `normalize`, not both")
        return self


class Action(Settings):
    type: Literal["discrete", "continuous"]
    head: str
    mode: Literal["argmax", "mean", "sample"]
    n: Count | None = None
    shape: tuple[Count, ...] | None = None
    clip: Annotated[tuple[Number | tuple[Number, ...], ...], Field(min_length=2, max_length=2)] | None = None


class Card(Settings):
    format: int
    name: str
    algorithm: str
    description: str | None = None
    env: Recipe
    observation: Observation
    network: Network
    action: Action
    reference: dict[str, Any] | None = None
    source: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _head_acts(self) -> Self:
        kinds = ("logits", "q_values") if self.action.type == "discrete" else ("gaussian_mean",)
        head = self.network.heads.get(self.action.head)
        if head is None or head.kind not in kinds:
            raise ValueError(f"action.head: must name a head of kind {' or '.join(kinds)}")
        return self
