"""D4PG's actor and critic."""

import torch
from torch import Tensor, nn

from feint.base.trees import Tree
from feint.training.networks import Blueprint, Trainee, dense
from feint.victims.actions import Squashed
from feint.victims.policy import Decision


class D4PGPolicy(Trainee):
    """On pixels the two share their convolutions, which only the critic trains."""

    support: Tensor

    def __init__(self, blueprint: Blueprint, atoms: int, ends: tuple[float, float]) -> None:
        super().__init__(blueprint)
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
