"""A user's torch module as a policy."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from feint.base.errors import InputError
from feint.base.trees import Tree, tree_map
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.victims.actions import CERTAIN
from feint.victims.networks.network import cast_copy, each_row
from feint.victims.networks.outputs import parse_roles
from feint.victims.networks.policy import NetworkPolicy
from feint.victims.networks.pure import Memory, Parts
from feint.victims.policy import Normalizer


class ArrayFunction(nn.Module):
    """A function of NumPy arrays, through which no gradient passes. Whole numbers are taken as the chosen actions.

    It is given batches of one, since nothing can show that it keeps the rows of a larger one apart.
    """

    chooses = False
    """Whether it has given those."""

    def __init__(self, function: Callable[[Any], ArrayLike], space: gymnasium.Space) -> None:
        super().__init__()
        self._function = function
        self._code = int(space.n) if isinstance(space, gymnasium.spaces.Discrete) else None

    @property
    def function(self) -> Callable[[Any], ArrayLike]:
        return self._function

    def give_actions_as_they_are(self) -> None:
        """For a caller that turns them into scores itself."""
        self._code = None

    def forward(self, observation: Tree) -> Tensor:
        arrays = tree_map(lambda x: x.numpy(force=True) if isinstance(x, Tensor) else x, observation)
        output = torch.tensor(np.concatenate(list(map(self._row, each_row(arrays)))))
        if self._code and output.ndim == 1 and not output.is_floating_point():
            self.chooses = True
            return CERTAIN * nn.functional.one_hot(output.long(), self._code)
        return output.float()

    def _row(self, observation: Tree) -> np.ndarray:
        given = self._function(observation)
        if isinstance(given, tuple | dict):
            raise InputError(f"the function returns a {type(given).__name__}; return only the scores or the actions")
        # A copy, since the function may fill one array at every call. It may also have squeezed the batch away.
        output = np.array(given)
        return output if output.shape[:1] == (1,) else output[None]


class TorchPolicy(NetworkPolicy):
    """Tells feint how to use a torch module.

    Args:
        module: maps a batch of observations to [batch, actions] scores for discrete actions, or to the actions
            themselves, before clipping, for continuous ones. It may return a torch distribution instead, and a value,
            a deviation or a memory as well. Pixels arrive on 0 to 255. Any other function gets NumPy arrays and has
            no gradient, unless it works only on tensors.
        env: an environment id, `file.py:function`, or a mapping as under a suite's `env` key.
        output: what discrete scores are, or a role for each thing that it returns, such as `["mean", "std", "value"]`.
        mean, std, clip: a frozen normaliser, applied before `module`. With one, ε is in its units.
        memory: the second argument of an episode's first call, on a batch of one. None unless given.
        state: the attributes in which it keeps state, such as `"core.hidden"`. They are found unless given.
    """

    description = "your own module"
    roles: tuple[str, ...] = ()
    memory: Any = None
    state: tuple[str, ...] = ()

    def __init__(
        self,
        module: nn.Module | Callable[[Any], ArrayLike],
        env: str | dict[str, Any] | Recipe,
        *,
        output: str | Sequence[str] = "logits",
        mean: ArrayLike | Tensor = 0.0,
        std: ArrayLike | Tensor | None = None,
        clip: float | None = None,
        memory: Any = None,
        state: str | Sequence[str] = (),
    ) -> None:
        super().__init__(Recipe.parse(env).anchored(Path.cwd()).current())
        space = spaces_of(self.recipe)[1]
        self.module: nn.Module = module if isinstance(module, nn.Module) else ArrayFunction(module, space)
        self._output = "logits"
        self.state_output(output)
        if memory is not None:
            self.memory = memory
        if state:
            self.state = (state,) if isinstance(state, str) else tuple(state)
        centre = torch.as_tensor(mean, dtype=torch.float64)
        if std is not None:
            self.normalizer = Normalizer(centre, torch.as_tensor(std, dtype=torch.float64), clip)
        elif centre.any() or clip is not None:
            raise InputError("`mean` and `clip` need a `std`; give std=1 if the policy does not scale")

    def state_output(self, output: str | Sequence[str]) -> None:
        roles = parse_roles(output)
        if roles in (("logits",), ("q_values",)):
            self._output = roles[0]
        else:
            self.roles = roles

    @property
    def scores_are(self) -> str:
        return self._output

    @property
    def scores(self) -> bool:
        return super().scores and not (isinstance(self.module, ArrayFunction) and self.module.chooses)

    @property
    def is_plain(self) -> bool:
        """Whether its module is taken to map a batch of float32 observations to one tensor, and is simply called."""
        return self._shape is None

    def _parts(self, inputs: Tree, memory: Tree) -> tuple[Parts, Memory]:
        if not self.is_plain:
            return super()._parts(inputs, memory)
        output = self.module(cast_copy(inputs))
        if not isinstance(output, Tensor):
            raise InputError(
                f"the module returns a {type(output).__name__}; let it return tensors or a torch distribution"
            )
        return {"action" if self._bounds else self._output: output}, ()
