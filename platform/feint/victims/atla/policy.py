"""A Gaussian policy and its critic. Each is an MLP with tanh, or a linear layer and an LSTM."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from torch import Tensor, nn

from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.victims.actions import Continuous
from feint.victims.graph.module import linear
from feint.victims.policy import Decision, Policy


class Network(nn.Module):
    """An LSTM's file also holds the layers of an MLP, which are unused."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()

        def layer(name: str) -> nn.Linear:
            return linear(weights[f"{name}.weight"], weights[f"{name}.bias"])

        self.is_recurrent = "lstm.weight_ih_l0" in weights
        if self.is_recurrent:
            self.embedding = layer("embedding_layer")
            self.from_input, self.from_memory = (
                linear(weights[f"lstm.weight_{side}_l0"], weights[f"lstm.bias_{side}_l0"]) for side in ("ih", "hh")
            )
        else:
            depth = sum(name.startswith("affine_layers.") for name in weights) // 2
            self.hidden = nn.ModuleList(layer(f"affine_layers.{index}") for index in range(depth))
        self.head = layer(next(name for name in ("output_layer", "final_mean", "final") if f"{name}.weight" in weights))

    def initial_memory(self, batch: int) -> tuple[Tensor, ...]:
        return tuple(torch.zeros(2, batch, self.head.in_features)) if self.is_recurrent else ()

    def forward(self, inputs: Tensor, memory: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        if not self.is_recurrent:
            for layer in self.hidden:
                inputs = layer(inputs).tanh()
            return self.head(inputs), ()
        hidden, cell = memory
        admit, forget, new, show = (self.from_input(self.embedding(inputs)) + self.from_memory(hidden)).chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return self.head(hidden), (hidden, cell)


class AtlaPolicy(Policy):
    def __init__(self, actor: Mapping[str, Tensor], critic: Mapping[str, Tensor] | None, space: Any) -> None:
        super().__init__()
        if "log_stdev" not in actor or not isinstance(space, gymnasium.spaces.Box):
            raise InputError("feint reads only continuous actions from this format; load it in a file.py:function")
        self.critic = Network(critic) if critic else None
        self.actor = Network(actor)
        self._log_std = actor["log_stdev"]
        self._bounds = torch.tensor(space.low).float(), torch.tensor(space.high).float()
        self.description = f"a checkpoint of ATLA's format, with {'an LSTM' if self.actor.is_recurrent else 'an MLP'}"

    def initial_memory(self, batch: int) -> Tree:
        """The actor's, then the critic's."""
        return (*self.actor.initial_memory(batch), *(self.critic.initial_memory(batch) if self.critic else ())) or None

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        return self._decided(observation, memory, bool(self.critic and self.critic.is_recurrent))

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        return self._decided(observation, memory, True)

    def _decided(self, observation: Tensor, memory: Tree, with_value: bool) -> Decision:
        inputs = (self.normalizer(observation) if self.normalizer else observation).float()
        memory = memory or self.initial_memory(len(inputs)) or ()
        actors = 2 * self.actor.is_recurrent
        value, critics = self.critic(inputs, memory[actors:]) if self.critic and with_value else (None, ())
        mean, own = self.actor(inputs, memory[:actors])
        actions = Continuous(mean, self._log_std, *self._bounds)
        return Decision(actions, None, None if value is None else value[:, 0], (*own, *critics) or None)
