"""The networks of victims, as policies that take raw observations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.trees import Tree
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import Picture
from feint.threat.surface import GREY_LEVELS
from feint.victims.actions import Actions, Continuous, Discrete
from feint.victims.policy import Decision, Policy

CONVOLUTIONS = {"mnih2015": ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "mnih2013": ((16, 8, 4), (32, 4, 2))}
"""Filters, kernel and stride."""
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class Planes(nn.Module):
    def __init__(self, picture: Picture) -> None:
        super().__init__()
        self._picture = picture

    def forward(self, raw: Tensor) -> Tensor:
        return self._picture.to_planes(raw) / GREY_LEVELS


class Residual(nn.Sequential):
    def forward(self, image: Tensor) -> Tensor:
        return image + super().forward(image)


def _convolutions(network: str, channels: int) -> list[nn.Module]:
    if network == "control":
        return [nn.Conv2d(channels, 32, 3, 2), nn.ELU(), nn.Conv2d(32, 32, 3), nn.ELU()]
    if network == "football":
        blocks = (Residual(*(x for _ in range(2) for x in (nn.ReLU(), nn.Conv2d(16, 16, 3, 1, 1)))) for _ in range(2))
        return [nn.Conv2d(channels, 16, 3, 1, 1), nn.MaxPool2d(3, 2, 1), *blocks, nn.ReLU()]
    inputs = [channels, *(filters for filters, *_ in CONVOLUTIONS[network])]
    layers = zip(inputs, CONVOLUTIONS[network], strict=False)
    return [part for count, layer in layers for part in (nn.Conv2d(count, *layer), nn.ReLU())]


def dense(inputs: int, widths: Sequence[int], activation: str = "relu") -> nn.Sequential:
    pairs = pairwise([inputs, *widths])
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), ACTIVATIONS[activation]())))


@dataclass(frozen=True)
class Blueprint:
    recipe: Recipe
    shape: tuple[int, ...]
    actions: Any
    network: str | None
    """None on vectors."""
    widths: Sequence[int]
    activation: str

    def body(self, widths: Sequence[int]) -> tuple[nn.Sequential, int]:
        """From observations to features, through dense layers of these widths; and the number of features."""
        layers, size = nn.Sequential(), self.shape[0]
        if self.network:
            picture = Picture.of(self.shape, self.recipe.stacked)
            layers.extend([Planes(picture), *_convolutions(self.network, picture.planes[0]), nn.Flatten()])
            size = layers(torch.zeros(1, *self.shape)).shape[1]
        if self.network == "control":
            layers.extend([nn.Linear(size, size := 50), nn.LayerNorm(size), nn.Tanh()])
        return layers.extend(dense(size, widths, "relu" if self.network else self.activation)), [size, *widths][-1]

    @property
    def outputs(self) -> int:
        return spaces.flatdim(self.actions)


class Trainee(Policy):
    low: Tensor
    high: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.recipe = blueprint.recipe
        if isinstance(blueprint.actions, spaces.Box):
            self.register_buffer("low", torch.tensor(blueprint.actions.low).float())
            self.register_buffer("high", torch.tensor(blueprint.actions.high).float())

    def inputs(self, observation: Tensor) -> Tensor:
        return (self.normalizer(observation) if self.normalizer else observation).float()


class QNetwork(Trainee):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.body, size = blueprint.body(blueprint.widths)
        self.head = nn.Linear(size, blueprint.outputs)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        q_values = self.head(self.body(self.inputs(observation)))
        return Decision(Discrete(q_values), q_values)


class ActorCritic(Trainee):
    """The two share their body on pixels. The critic gives the state's value, or with `q_values` each action's."""

    reach: Tensor
    middle: Tensor

    def __init__(self, blueprint: Blueprint, q_values: bool = False) -> None:
        super().__init__(blueprint)
        self.body, size = blueprint.body(blueprint.widths)
        self.critics_body = None if blueprint.network else blueprint.body(blueprint.widths)[0]
        self.actor = nn.Linear(size, blueprint.outputs)
        self.critic = nn.Linear(size, blueprint.outputs if q_values else 1)
        self.log_std, self._q_values = None, q_values
        if isinstance(blueprint.actions, spaces.Box):
            # As in RLlib, the actor's outputs and its first deviation are in units of half the actions' range.
            self.register_buffer("reach", ((self.high - self.low) / 2).nan_to_num(posinf=1))
            self.register_buffer("middle", ((self.high + self.low) / 2).nan_to_num(0, 0, 0))
            self.log_std = nn.Parameter(self.reach.clamp_min(1e-3).log())

    def gently_started(self) -> Self:
        """With a nearly constant actor, and a narrower deviation."""
        if self.log_std is not None:
            # Where most draws are clipped, a mean far outside the bounds pays best, and training stays there.
            self.log_std.data = ((self.high - self.low).nan_to_num(posinf=6) / 6).clamp(1e-3, 1).log()
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                # Orthogonal initialisation has this scale, and takes seconds on a wide layer.
                gain = 0.01 if layer is self.actor else 1 if layer is self.critic else 2**0.5
                nn.init.normal_(layer.weight, std=gain / max(layer.weight[0].numel(), len(layer.weight)) ** 0.5)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        return self

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        return Decision(self._actions(self.body(self.inputs(observation))))

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        features = self.body(inputs := self.inputs(observation))
        actions = self._actions(features)
        judged = self.critic(self.critics_body(inputs) if self.critics_body else features)
        if self._q_values:
            return Decision(actions, judged, (actions.parameters.softmax(-1) * judged).sum(-1))
        return Decision(actions, value=judged.squeeze(-1))

    def _actions(self, features: Tensor) -> Actions:
        if self.log_std is None:
            return Discrete(self.actor(features))
        return Continuous(self.middle + self.reach * self.actor(features), self.log_std, self.low, self.high)


class Continued(Trainee):
    """A loaded policy, with a critic and a deviation where it has none."""

    def __init__(self, blueprint: Blueprint, policy: Policy, decision: Decision) -> None:
        super().__init__(blueprint)
        self.policy, self.normalizer = policy, policy.normalizer
        body, size = blueprint.body(blueprint.widths)
        self.critic = body.append(nn.Linear(size, 1)) if decision.value is None else None
        self.log_std = None
        if isinstance(actions := decision.actions, Continuous):
            known = torch.tensor(-1.5) if actions.log_std is None else actions.log_std
            self.log_std = nn.Parameter(known.expand_as(actions.mean)[0].clone())

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        actions, _, value, _ = self.policy(observation)
        if self.log_std is not None:
            actions = Continuous(actions.parameters, self.log_std, self.low, self.high)
        return Decision(actions, value=self.critic(self.inputs(observation)).squeeze(-1) if self.critic else value)
