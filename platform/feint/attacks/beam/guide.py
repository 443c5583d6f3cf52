"""What a search has learned beforehand: where the victim is in danger, and which push leads there."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from feint.attacks.beam.precedents import Precedents
from feint.attacks.beam.pushes import Pushes
from feint.attacks.lookahead.value import NoisyValue
from feint.learning.encoders import Standardiser, mlp
from feint.learning.features import Features, matching
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_WIDTH = 128
_OUTLOOK_WEIGHT = 10
"""Of a state's outlook, against what the victim has earned on the way to it."""


class PushValue(nn.Module):
    """What the victim will earn after a push and the worst pushes thereafter, on a scale of its own.

    It is a state's own term plus a slope along the push, so the worst push is known without a search.
    """

    def __init__(self, inputs: int, pushes: Pushes) -> None:
        super().__init__()
        self._choices = pushes.choices
        self.standard = Standardiser((inputs,))
        self.network = mlp(inputs, _WIDTH, _WIDTH, 1 + pushes.size)

    def _terms(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(self.standard(matching(features, len(self.standard.mean))))
        return outputs[:, 0], outputs[:, 1:]

    def _coded(self, pushes: Tensor) -> Tensor:
        """Only a push's direction matters, and among discrete actions only which one it favours."""
        if not self._choices:
            return normalize(pushes, dim=-1)
        return one_hot(pushes.unflatten(1, (-1, self._choices)).argmax(-1), self._choices).flatten(1).float()

    def forward(self, features: Tensor, pushes: Tensor | None = None) -> Tensor:
        """Of the worst push, unless others are given."""
        own, slope = self._terms(features)
        return own + (slope * self._coded(-slope if pushes is None else pushes)).sum(-1)

    def worst_push(self, features: Tensor) -> Tensor:
        return -self._terms(features)[1]


class Guide(nn.Module):
    """It may lack any of its three parts."""

    def __init__(self, arena: Arena, outlook: NoisyValue | None = None, critic: PushValue | None = None) -> None:
        super().__init__()
        self._features = Features(arena)
        self.outlook = outlook
        self.critic = critic
        self.precedents: Precedents | None = None

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor], arena: Arena, pushes: Pushes) -> Self:
        guide = cls(arena)
        if "outlook.standard.mean" in tensors:
            guide.outlook = NoisyValue(arena, len(tensors["outlook.standard.mean"]))
        if "critic.standard.mean" in tensors:
            guide.critic = PushValue(len(tensors["critic.standard.mean"]), pushes)
        if "precedents.states" in tensors:
            guide.precedents = Precedents(
                *(tensors[f"precedents.{name}"] for name in ("states", "pushes", "remaining"))
            )
        guide.load_state_dict({name: tensors[name] for name in guide.state_dict()})
        return guide

    def features(self, scene: Scene) -> np.ndarray:
        return self._features.of(scene).numpy(force=True)

    @torch.no_grad()
    def rankings(self, features: np.ndarray, earned: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each state's promise, and how each part rates it. Lower is worse for the victim."""
        states = torch.as_tensor(features)
        promise = earned
        rankings = []
        if self.precedents:
            rankings.append(earned + self.precedents(states)[0].numpy(force=True))
        if self.critic:
            rankings.append(self.critic(states).numpy(force=True))
        if self.outlook:
            outlook = self.outlook(matching(states, len(self.outlook.standard.mean)))
            promise = earned + _OUTLOOK_WEIGHT * outlook.numpy(force=True)
            rankings.append(promise)
        return promise, rankings

    @torch.no_grad()
    def advice(self, features: np.ndarray) -> list[np.ndarray]:
        """Pushes to try from each state."""
        states = torch.as_tensor(features)
        advised = []
        if self.critic:
            advised.append(self.critic.worst_push(states).numpy(force=True))
        if self.precedents:
            advised.append(self.precedents(states)[1].numpy(force=True))
        return advised
