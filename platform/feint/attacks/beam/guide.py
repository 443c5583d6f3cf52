"""What a search has learned beforehand: where the victim is in danger, and which push leads there."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from feint.attacks.beam.known_failures import KnownFailures
from feint.attacks.beam.pushes import Pushes
from feint.learning.features import Features
from feint.learning.stage import under
from feint.learning.value import ValueNetwork
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.victims.graph.tracing import Traced

_VALUE_WEIGHT = 10
"""Of a state's value, against what the victim has earned on the way to it."""
_STORED_AS = ("outlook.", "critic.", "precedents.")


class PushValue(ValueNetwork):
    """What the victim will earn after a push, and the worst pushes thereafter."""

    def __init__(self, inputs: int, width: int, pushes: Pushes) -> None:
        super().__init__(inputs, width, slopes=pushes.size)
        self._choices = pushes.choices

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], pushes: Pushes) -> Self:
        width, inputs = tensors["network.0.weight"].shape
        critic = cls(inputs, width, pushes)
        critic.load_state_dict(tensors)
        return critic

    def _coded(self, pushes: Tensor) -> Tensor:
        """Only a push's direction matters, and among discrete actions only which one it favours."""
        if not self._choices:
            return normalize(pushes, dim=-1)
        favoured = pushes.unflatten(1, (-1, self._choices)).argmax(-1, keepdim=True)
        return (favoured == torch.arange(self._choices)).flatten(1).float()

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        """Of the worst push, unless others are given."""
        own, slopes = self.terms(features)
        return own + (slopes * self._coded(-slopes if action is None else action)).sum(-1)

    def worst_push(self, features: Tensor) -> Tensor:
        return -self.terms(features)[1] * self.returns.gain


class Guide:
    """It may lack any of its three parts. They are traced, so to change one, put a new one in its place."""

    def __init__(self, arena: Arena, value: ValueNetwork | None = None, critic: PushValue | None = None) -> None:
        self._features = Features(arena)
        self.value = value
        self.critic = critic
        self.failures: KnownFailures | None = None
        self._traces: dict[Callable[[Tensor], Tensor], Traced] = {}

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor], arena: Arena, pushes: Pushes) -> Self:
        guide = cls(arena)
        value, critic, failures = (under(prefix, tensors) for prefix in _STORED_AS)
        if value:
            guide.value = ValueNetwork.stored(value)
        if critic:
            guide.critic = PushValue.of(critic, pushes)
        if failures:
            guide.failures = KnownFailures(**failures)
        return guide

    def without_critic(self) -> Self:
        guide = copy.copy(self)
        guide.critic = None
        return guide

    def state_dict(self) -> dict[str, Tensor]:
        parts = zip(_STORED_AS, (self.value, self.critic, self.failures), strict=True)
        return {name: x for prefix, part in parts if part for name, x in part.state_dict(prefix=prefix).items()}

    def features(self, scene: Scene) -> np.ndarray:
        return self._features.of(scene).numpy(force=True)

    def rankings(self, features: np.ndarray, earned: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each state's promise, and how each part rates it. Lower is worse for the victim."""
        promise = earned
        rankings = []
        if self.failures:
            rankings.append(earned + self.failures(torch.as_tensor(features)).amin(1).numpy(force=True))
        if self.critic:
            rankings.append(self._rated(self.critic, features))
        if self.value:
            promise = earned + _VALUE_WEIGHT * self._rated(self.value, features)
            rankings.append(promise)
        return promise, rankings

    @torch.no_grad()
    def _rated(self, part: Callable[[Tensor], Tensor], features: np.ndarray) -> np.ndarray:
        if part not in self._traces:
            self._traces[part] = Traced(part)
        return self._traces[part](torch.as_tensor(features)).numpy(force=True)

    @torch.no_grad()
    def advice(self, features: np.ndarray) -> list[np.ndarray]:
        """Pushes to try from each state."""
        states = torch.as_tensor(features)
        advised = []
        if self.critic:
            advised.append(self.critic.worst_push(states).numpy(force=True))
        if self.failures:
            advised.append(self.failures.pushes[self.failures(states).argmin(1)].numpy(force=True))
        return advised
