"""The agents' shared network, and the mixer. Plain torch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from feint.base.trees import Tree, tree_map
from feint.learning.encoders import Standardiser
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import AGENTS, ALIVE, MASK
from feint.training.networks import dense
from feint.victims.actions import Discrete
from feint.victims.policy import Decision, Policy

_EMBEDDING, _HYPER = 32, 64


class QmixPolicy(Policy):
    """Dense layers, then a GRU of the last width. One network serves every agent, and is told which it is."""

    def __init__(self, recipe: Recipe, count: int, size: int, choices: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.recipe = recipe
        hidden = widths[:-1] or widths
        self.first = nn.Linear(size, hidden[0])
        self.identity = nn.Parameter(0.1 * torch.randn(count, hidden[0]))
        self.rest = dense(hidden[0], hidden[1:])
        self.gru = nn.GRUCell(hidden[-1], widths[-1])
        self.head = nn.Linear(widths[-1], choices)

    def initial_memory(self, batch: int) -> Tensor:
        return self.identity.new_zeros(batch, len(self.identity), self.gru.hidden_size)

    def unrolled(self, observation: Mapping[str, Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """Leaves are [batch, steps, agents, ...]. An illegal action's Q is −inf, and a dead agent's legal one 0."""
        features = self.rest((self.first(observation[AGENTS].float()) + self.identity).relu())
        state = memory.flatten(0, 1)
        states = []
        for step in features.unbind(1):
            state = self.gru(step.flatten(0, 1), state)
            states.append(state.view_as(memory))
        q_values = self.head(torch.stack(states, 1)) * observation[ALIVE].unsqueeze(-1)
        return q_values.where(observation[MASK] > 0, -torch.inf), states[-1]

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        q_values, memory = self.unrolled(tree_map(lambda x: x.unsqueeze(1), observation), memory)
        return Decision(Discrete(q_values[:, 0]), q_values[:, 0], memory=memory)


class MonotonicMixer(nn.Module):
    """Its weights come from the global state and are never negative, so each agent's best action is the team's."""

    def __init__(self, count: int, state_size: int) -> None:
        super().__init__()

        def hyper(outputs: int, width: int = _HYPER) -> nn.Module:
            return nn.Sequential(nn.Linear(state_size, width), nn.ReLU(), nn.Linear(width, outputs))

        # A state in its own units, such as 150 points of health, would multiply the agents' errors many times over.
        self.scaler = Standardiser((state_size,))
        self.first, self.first_bias = hyper(count * _EMBEDDING), nn.Linear(state_size, _EMBEDDING)
        self.second, self.second_bias = hyper(_EMBEDDING), hyper(1, _EMBEDDING)

    def observe(self, states: Tensor) -> None:
        self.scaler.observe(states)

    def forward(self, chosen: Tensor, state: Tensor) -> Tensor:
        """From [..., agents] and [..., state] to [...]."""
        state = self.scaler(state)
        weights = self.first(state).abs().unflatten(-1, (chosen.shape[-1], _EMBEDDING))
        hidden = nn.functional.elu((chosen.unsqueeze(-1) * weights).sum(-2) + self.first_bias(state))
        return (hidden * self.second(state).abs()).sum(-1) + self.second_bias(state).squeeze(-1)


class AdditiveMixer(nn.Module):
    def __init__(self, count: int, state_size: int) -> None:
        super().__init__()

    def observe(self, states: Tensor) -> None: ...

    def forward(self, chosen: Tensor, state: Tensor) -> Tensor:
        return chosen.sum(-1)


MIXERS: dict[str, type[MonotonicMixer | AdditiveMixer]] = {"monotonic": MonotonicMixer, "additive": AdditiveMixer}
