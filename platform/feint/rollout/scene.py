"""What an attack is handed at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from feint.seeds import Noise
from feint.threat.ball import Ball
from feint.trees import Tree, tree_map
from feint.victims.policy import Decision, Policy


class Model:
    """A policy as it stands at this step. Calling it leaves its memory where it is."""

    def __init__(self, policy: Policy, observation: Tree, memory: Tree, gradients: bool) -> None:
        self._policy, self._observation, self._memory, self._gradients = policy, observation, memory, gradients
        self.calls = 0

    def __call__(self, observation: Tree) -> Decision:
        self.calls += 1
        with torch.set_grad_enabled(self._gradients and torch.is_grad_enabled()):
            return self._policy(observation, tree_map(torch.clone, self._memory))

    @cached_property
    def clean(self) -> Decision:
        """Its decision on the unperturbed observation."""
        with torch.no_grad():
            return self(self._observation)


@dataclass(frozen=True)
class Scene:
    """Rows are the episodes still running. All of it is the attack's own copy."""

    observation: Tree
    """Raw, as the victim would see it if this step were left alone."""
    ball: Ball
    models: Sequence[Model]
    """The victim, or in a black box its substitutes."""
    noise: Noise
    episodes: Tensor
    """[batch]: each row's place in the list of seeds, by which an attack may keep a history."""
    time: int
    """Steps played so far. At 0, an attack with a history starts it afresh."""
    last_action: Tensor | None
    last_reward: Tensor | None
    measures: dict[str, Tensor] = field(default_factory=dict)
    """[batch] numbers that the attack reports about this step, such as `zero_gradient`."""
