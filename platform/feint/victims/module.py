"""A user's torch module as a policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from feint.base.errors import InputError, unknown
from feint.base.trees import Tree, tree_map
from feint.envs import spaces_of
from feint.envs.recipe import Recipe
from feint.envs.spaces import MASK, TeamSpace
from feint.victims.actions import Continuous, Discrete
from feint.victims.policy import Decision, Normalizer, Policy

_CERTAIN = 100.0
"""A lead in logits that sampling never overturns."""


class ArrayFunction(nn.Module):
    """A function of NumPy arrays, through which no gradient passes. Whole numbers are taken as the chosen actions."""

    chooses = False
    """Whether it has given those."""

    def __init__(self, function: Callable[[Any], ArrayLike], space: gymnasium.Space) -> None:
        super().__init__()
        self._function = function
        self._code = int(space.n) if isinstance(space, gymnasium.spaces.Discrete) else None

    def forward(self, observation: Tree) -> Tensor:
        given = self._function(tree_map(lambda x: x.numpy(force=True), observation))
        if isinstance(given, tuple | dict):
            raise InputError(f"the function returns a {type(given).__name__}; return only the scores or the actions")
        output = torch.tensor(np.asarray(given))
        if self._code and output.ndim == 1 and not output.is_floating_point():
            self.chooses = True
            return _CERTAIN * nn.functional.one_hot(output.long(), self._code)
        return output.float()


class TorchPolicy(Policy):
    """Tells feint how to use a torch module.

    Args:
        module: maps a float32 batch of observations to [batch, actions] scores for discrete actions, or to the actions
            themselves, before clipping, for continuous ones. Pixels arrive on 0 to 255. Any other function gets
            NumPy arrays, and has no gradient.
        env: an environment id, `file.py:function`, or a mapping as under a suite's `env` key.
        output: what discrete scores are.
        mean, std, clip: a frozen normaliser, applied before `module`. With one, ε is in its units.
    """

    description = "your own module"

    def __init__(
        self,
        module: nn.Module | Callable[[Any], ArrayLike],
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
        self.recipe = Recipe.parse(env).anchored(Path.cwd()).current()
        seen, space = spaces_of(self.recipe)
        self._team = isinstance(seen, TeamSpace)
        self.module, self._output = module if isinstance(module, nn.Module) else ArrayFunction(module, space), output
        centre = torch.as_tensor(mean, dtype=torch.float64)
        if std is not None:
            self.normalizer = Normalizer(centre, torch.as_tensor(std, dtype=torch.float64), clip)
        elif centre.any() or clip is not None:
            raise InputError("`mean` and `clip` need a `std`; give std=1 if the policy does not scale")
        continuous = isinstance(space, gymnasium.spaces.Box)
        self._bounds = [torch.tensor(getattr(space, side)).float() for side in ("low", "high") if continuous]

    @property
    def scores(self) -> bool:
        return not (isinstance(self.module, ArrayFunction) and self.module.chooses)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        inputs = self.normalizer(observation) if self.normalizer else observation
        # The copy keeps a module that scales its input in place from changing what the loop measures.
        output = self.module(tree_map(lambda x: x.to(torch.float32, copy=True) if x.is_floating_point() else x, inputs))
        if not isinstance(output, Tensor):
            raise InputError(
                f"the module returns a {type(output).__name__}, and must return one tensor; wrap it in a module that "
                "returns only the scores or the actions"
            )
        if self._bounds:
            return Decision(Continuous(output, None, *self._bounds))
        output = output.where(observation[MASK] > 0, -torch.inf) if self._team else output
        return Decision(Discrete(output), output if self._output == "q_values" else None)
