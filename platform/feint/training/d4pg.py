"""D4PG (Barth-Maron et al., 2018)."""

from collections.abc import Mapping, Set
from typing import Annotated, ClassVar, Self

import torch
from gymnasium import spaces
from pydantic import AfterValidator
from torch import Tensor, nn

from feint.base.settings import NonNegative, Number
from feint.base.trees import Tree
from feint.learning.descent import frozen
from feint.training.base import Bounded
from feint.training.dqn import Categorical
from feint.training.networks import Blueprint, Trainee, dense
from feint.victims.actions import Squashed
from feint.victims.policy import Decision


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lower end first, as in [0, 100]")
    return ends


class D4PG(Bounded, Categorical):
    """A deterministic actor and a categorical critic, with n-step returns, prioritised replay and parallel runners."""

    offers: ClassVar[Set[str]] = frozenset({"value", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Box,)
    seconds_per_step: ClassVar[tuple[float, float]] = (3e-3, 6e-2)

    value_range: Annotated[tuple[Number, Number], AfterValidator(_rising)] = (0.0, 100.0)
    """Where the atoms lie. It must cover the discounted return; this suits rewards from 0 to 1."""
    noise: NonNegative = 0.3
    """The deviation of exploring actions, on [−1, 1]."""

    def build(self) -> "D4PGPolicy":
        return D4PGPolicy(self.blueprint(), self.atoms, self.value_range, self.noise)


class D4PGPolicy(Trainee):
    """On pixels the two share their convolutions, which only the critic trains."""

    support: Tensor

    def __init__(self, blueprint: Blueprint, atoms: int, ends: tuple[float, float], noise: float) -> None:
        super().__init__(blueprint)
        self._noise = noise
        (self.body, size), widths = blueprint.body([]), blueprint.widths
        self.actor = dense(size, widths).append(nn.Linear(widths[-1], blueprint.outputs))
        self.critic = dense(size + blueprint.outputs, widths).append(nn.Linear(widths[-1], atoms))
        self.register_buffer("support", torch.linspace(*ends, atoms))

    def features(self, observation: Tensor) -> Tensor:
        return self.body(self.inputs(observation))

    def proposal(self, features: Tensor) -> Tensor:
        """What the critic takes for the actor's own action: the features, then that action on [−1, 1]."""
        return torch.cat([features, self.actor(features).tanh()], -1)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        raw = self.actor(features := self.features(observation))
        value = self.critic(torch.cat([features, raw.tanh()], -1)).softmax(-1) @ self.support
        return Decision(Squashed.of(raw, None, self.low, self.high), value=value)

    def exploring(self, observation: Tensor) -> Tensor:
        greedy = self.actor(self.features(observation)).tanh()
        explored = (greedy + self._noise * torch.randn_like(greedy)).clamp(-1, 1)
        return self.low + (explored + 1) / 2 * (self.high - self.low)

    def predictions(self, batch: Mapping[str, Tensor], target: Self) -> dict[str, Tensor]:
        features = self.features(batch["obs"])
        played = 2 * (batch["actions"] - self.low) / (self.high - self.low) - 1
        with torch.no_grad():
            later = target.critic(target.proposal(target.features(batch["new_obs"]))).softmax(-1)
        value = frozen(self.critic, self.proposal(features.detach())).softmax(-1) @ self.support
        return {
            "log_chances": self.critic(torch.cat([features, played], -1)).log_softmax(-1),
            "later": later,
            "actor_loss": -value.mean(),
        }
