"""Rainbow's network, and the target that it learns from. Plain torch."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from feint.envs.recipe import Recipe
from feint.training.base import CONVOLUTIONS
from feint.trees import Tree
from feint.victims.actions import Discrete
from feint.victims.policy import Decision, Policy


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


class Distributional(nn.Module):
    support: Tensor

    def __init__(
        self, shape: Sequence[int], actions: int, widths: Sequence[int], atoms: int, limit: float, noise: float
    ) -> None:
        """`shape` is a vector's, or an image's with its channels first. The last of `widths` is the two streams'."""
        super().__init__()
        self.trunk, channels = nn.Sequential(), shape[0]
        for filters, kernel, stride in CONVOLUTIONS if len(shape) == 3 else ():
            self.trunk.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
            channels = filters
        sizes = [self.trunk.append(nn.Flatten())(torch.zeros(1, *shape)).shape[1], *widths[:-1]]
        self.trunk.extend([layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())])
        self.hidden = nn.ModuleList(NoisyLinear(sizes[-1], widths[-1], noise) for _ in range(2))
        self.outputs = nn.ModuleList(NoisyLinear(widths[-1], count * atoms, noise) for count in (1, actions))
        self.register_buffer("support", torch.linspace(-limit, limit, atoms))

    def forward(self, inputs: Tensor, noisy: bool = False) -> Tensor:
        """[batch, actions, atoms]: the log probability of each return."""
        features = self.trunk(inputs)
        value, advantage = (
            output(hidden(features, noisy).relu(), noisy).unflatten(-1, (-1, len(self.support)))
            for hidden, output in zip(self.hidden, self.outputs, strict=True)
        )
        return (value + advantage - advantage.mean(1, keepdim=True)).log_softmax(-1)

    def q_values(self, inputs: Tensor, noisy: bool = False) -> Tensor:
        return (self(inputs, noisy).exp() * self.support).sum(-1)


def projected(chances: Tensor, support: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """The distribution of reward + discount · Z on the same atoms: each moved atom is shared by its two neighbours."""
    moved = (reward.unsqueeze(-1) + discount.unsqueeze(-1) * support).clamp(support[0], support[-1])
    shares = (1 - (moved.unsqueeze(-1) - support).abs() / (support[1] - support[0])).clamp_min(0)
    return (chances.unsqueeze(-1) * shares).sum(-2)


class RainbowPolicy(Policy):
    description = "Rainbow"

    def __init__(self, network: Distributional, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = copy.deepcopy(network).requires_grad_(False), recipe

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        q_values = self.network.q_values(observation / 255 if self.recipe.atari else observation.float())
        return Decision(Discrete(q_values), q_values)
