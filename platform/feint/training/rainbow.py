"""Rainbow (Hessel et al., 2018). RLlib's DQN accepts `noisy` and adds no layer, so the network and loss are here."""

from collections.abc import Mapping
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from feint.base.settings import NonNegative, Positive
from feint.base.trees import Tree
from feint.training.dqn import Categorical
from feint.training.networks import Blueprint, Trainee
from feint.victims.actions import Discrete
from feint.victims.policy import Decision


class Rainbow(Categorical):
    """Double Q-learning, n-step returns, dueling streams, a categorical value, noisy layers and prioritised replay."""

    seconds_per_step: ClassVar[tuple[float, float]] = (2.5e-3, 3.5e-2)

    value_limit: Positive | None = None
    """The atoms lie between minus and plus this: 100 / 10. It must cover the discounted return."""
    noise: NonNegative = 0.5
    """σ₀ of the noisy layers, which do all the exploring."""

    def build(self) -> "RainbowPolicy":
        return RainbowPolicy(self.blueprint(), self.atoms, self.value_limit or (10 if self.pixels else 100), self.noise)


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

    def exploring(self, observation: Tensor) -> Tensor:
        return self.q_values(observation, noisy=True).argmax(-1)

    def predictions(self, batch: Mapping[str, Tensor], target: Self) -> dict[str, Tensor]:
        played = _of_action(self.log_chances(batch["obs"], noisy=True), batch["actions"])
        with torch.no_grad():
            best = self.q_values(batch["new_obs"]).argmax(-1)
            later = _of_action(target.log_chances(batch["new_obs"], noisy=True), best).exp()
        return {"log_chances": played, "later": later}


def _of_action(distributions: Tensor, actions: Tensor) -> Tensor:
    return distributions.take_along_dim(actions.long().view(-1, 1, 1), 1).squeeze(1)
