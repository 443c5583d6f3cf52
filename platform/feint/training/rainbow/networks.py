"""Rainbow's network."""

import torch
from torch import Tensor, nn

from feint.base.trees import Tree
from feint.training.networks import Blueprint, Trainee
from feint.victims.actions import Discrete
from feint.victims.policy import Decision


class NoisyLinear(nn.Linear):
    """Fortunato et al.'s factorised noise, drawn afresh for each row. Without `noisy` it is the plain layer."""

    def __init__(self, inputs: int, outputs: int, noise: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_std = nn.Parameter(torch.full_like(self.weight, noise / inputs**0.5))
        self.bias_std = nn.Parameter(torch.full_like(self.bias, noise / inputs**0.5))

    def forward(self, inputs: Tensor, noisy: bool = False) -> Tensor:
        mean = super().forward(inputs)
        if not noisy:
            return mean
        before, after = ((draw := torch.randn_like(like)).sign() * draw.abs().sqrt() for like in (inputs, mean))
        return mean + after * nn.functional.linear(inputs * before, self.weight_std, self.bias_std)


class RainbowPolicy(Trainee):
    support: Tensor

    def __init__(self, blueprint: Blueprint, atoms: int, limit: float, noise: float) -> None:
        """The last of the widths is the two streams'."""
        super().__init__(blueprint)
        *shared, width = blueprint.widths
        self.body, size = blueprint.body(shared)
        self.hidden = nn.ModuleList(NoisyLinear(size, width, noise) for _ in range(2))
        self.outputs = nn.ModuleList(NoisyLinear(width, count * atoms, noise) for count in (1, blueprint.outputs))
        self.register_buffer("support", torch.linspace(-limit, limit, atoms))

    def log_chances(self, observation: Tensor, noisy: bool = False) -> Tensor:
        """[batch, actions, atoms]: of each return."""
        features = self.body(self.inputs(observation))
        value, advantage = (
            output(hidden(features, noisy).relu(), noisy).unflatten(-1, (-1, len(self.support)))
            for hidden, output in zip(self.hidden, self.outputs, strict=True)
        )
        return (value + advantage - advantage.mean(1, keepdim=True)).log_softmax(-1)

    def q_values(self, observation: Tensor, noisy: bool = False) -> Tensor:
        return (self.log_chances(observation, noisy).exp() * self.support).sum(-1)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        return Decision(Discrete(q_values := self.q_values(observation)), q_values)
