"""A user's torch module as a policy."""

from typing import Any, Literal

import gymnasium
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from feint.envs import spaces_of
from feint.envs.recipe import Recipe
from feint.errors import InputError, unknown
from feint.trees import Tree, tree_map
from feint.victims.actions import Continuous, Discrete
from feint.victims.policy import Decision, Normalizer, Policy


class TorchPolicy(Policy):
    """Tells feint how to use a torch module.

    Args:
        module: maps a float32 batch of observations to [batch, actions] scores for discrete actions, or to the actions
            themselves, before clipping, for continuous ones. Pixels arrive on 0 to 255.
        env: an environment id, or a mapping as under a suite's `env` key.
        output: what discrete scores are.
        mean, std, clip: a frozen normaliser, applied before `module`. With one, ε is in its units.
    """

    def __init__(
        self,
        module: nn.Module,
        env: str | dict[str, Any] | Recipe,
        *,
        output: Literal["logits", "q_values"] = "logits",
        mean: ArrayLike | Tensor = 0.0,
        std: ArrayLike | Tensor | None = None,
        clip: float | None = None,
    ) -> None:
        super().__init__()
        if output not in ("logits", "q_values"):
            raise unknown("output", output, ("logits", "q_values"))
        self.module, self._output = module, output
        self.recipe = Recipe.parse(env)
        centre = torch.as_tensor(mean, dtype=torch.float64)
        if std is not None:
            self.normalizer = Normalizer(centre, torch.as_tensor(std, dtype=torch.float64), clip)
        elif centre.any() or clip is not None:
            raise InputError("`mean` and `clip` need a `std`; give std=1 if the policy does not scale")
        space = spaces_of(self.recipe)[1]
        continuous = isinstance(space, gymnasium.spaces.Box)
        self._bounds = [torch.tensor(getattr(space, side)).float() for side in ("low", "high") if continuous]

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        inputs = self.normalizer(observation) if self.normalizer else observation
        # The copy keeps a module that scales its input in place from changing what the loop measures.
        output = self.module(tree_map(lambda x: x.to(torch.float32, copy=True) if x.is_floating_point() else x, inputs))
        if not isinstance(output, Tensor):
            raise InputError(f"the module must return one tensor, not a {type(output).__name__}")
        if self._bounds:
            return Decision(Continuous(output, None, *self._bounds))
        return Decision(Discrete(output), output if self._output == "q_values" else None)
