"""A module that RLlib made and trained, as a policy that needs neither RLlib nor pickles."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.devices import to_device
from feint.base.trees import Tree
from feint.simulators import spaces_of
from feint.threat.surface import GREY_LEVELS
from feint.training.base import Training
from feint.victims.actions import Continuous, Discrete
from feint.victims.convolution import Convolution
from feint.victims.policy import Decision, Normalizer, Policy
from feint.victims.rllib.connectors import action_mapping


class RLlibCopy(Policy):
    """Of the default module of PPO or of DQN. It is frozen, and takes raw observations."""

    blocks_itself = True

    def __init__(self, training: Training, module: nn.Module, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.recipe = training.env
        self.normalizer = normalizer
        self.description = training.algorithm.upper()
        self._pixels = training.pixels
        self._by_q_values = hasattr(module, "af")
        self.trunk = _layers(module, "encoder" if self._by_q_values else "encoder.encoder")
        self.actor = _layers(module, "encoder.actor_encoder", "pi", "af")
        self.critic = _layers(module, "encoder.critic_encoder", "vf")
        self._gaussian: list[Tensor] = []
        space = spaces_of(training.env)[1]
        if isinstance(space, spaces.Box):
            # The last layer takes in RLlib's mapping of actions onto their bounds.
            scale, offset = action_mapping(space, normalize_actions=True)
            last: Any = self.actor[-1]
            last.weight.mul_(scale.unsqueeze(1))
            last.bias.mul_(scale).add_(offset)
            sides = (space.low, space.high) if space.is_bounded() else (-torch.inf, torch.inf)
            log_std = to_device(module.get_parameter("pi.log_std").detach()) + scale.log()
            self._gaussian = [log_std, *(torch.tensor(side).float() for side in sides)]
        self.requires_grad_(False)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        features = (self.normalizer(observation) if self.normalizer else observation).float()
        if self._pixels:
            # RLlib flattens by row, column and channel.
            features = self.trunk(features * (1 / GREY_LEVELS)).permute(0, 2, 3, 1).flatten(1)
        else:
            features = self.trunk(features)
        output = self.actor(features)
        if self._by_q_values:
            return Decision(Discrete(output), output)
        actions = Continuous(output, *self._gaussian) if self._gaussian else Discrete(output)
        return Decision(actions, value=self.critic(features).squeeze(-1))


def _layers(module: nn.Module, *parts: str) -> nn.Sequential:
    """Copies of the layers of those of these parts that it has."""
    found = [layer for part in parts for name, layer in module.named_modules() if name.startswith(f"{part}.net.")]
    layers = nn.Sequential()
    for layer in found:
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ReLU | nn.Tanh):
            own = copy.deepcopy(layer).to(torch.get_default_device()).requires_grad_(False)
            layers.append(Convolution(own.weight, own.bias, own.stride[0], 0) if isinstance(own, nn.Conv2d) else own)
    return layers
