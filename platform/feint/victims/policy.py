"""What every loader gives: a differentiable function of the raw observation."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from feint.base.seeds import Noise
from feint.base.trees import Tree, leaves, replace
from feint.simulators.recipe import Recipe
from feint.usercode.scripts import Script
from feint.victims.actions import Actions
from feint.victims.convolution import Blocked

ActionMode: TypeAlias = Literal["greedy", "sample"]
AS_SHIPPED = ContextVar("as_shipped", default=False)
"""While it is set, a loader leaves the policy to its `runtime`, which is slower and may have no gradient."""


class Decision(NamedTuple):
    actions: Actions
    q_values: Tensor | None = None
    """[batch, actions]"""
    value: Tensor | None = None
    """[batch]"""
    memory: Tree = None
    """What the policy would remember, had it really seen this observation."""

    @property
    def state_value(self) -> Tensor:
        """[batch]: `value`, or else the best Q-value, summed over a team."""
        if self.value is not None:
            return self.value
        best = self.actions.parameters.amax(-1)
        return best.reshape(len(best), -1).sum(-1)


@dataclass(frozen=True)
class Normalizer:
    """Frozen statistics: the network sees `clip((raw - mean) / std)`."""

    mean: Tree
    """A tensor, or one for each leaf that is normalised, by its path. Other leaves stay raw."""
    std: Tree
    clip: float | None = None

    def __call__(self, raw: Tree) -> Tree:
        if type(self.mean) is Tensor and type(raw) is Tensor:
            standard = (raw - self.mean) / self.std
            return standard.clamp(-self.clip, self.clip) if self.clip else standard
        found = leaves(raw)
        std = leaves(self.std)
        scaled = {path: (found[path] - mean) / std[path] for path, mean in leaves(self.mean).items()}
        return replace(
            raw, {path: x.clamp(-self.clip, self.clip) for path, x in scaled.items()} if self.clip else scaled
        )

    def rearranged(self, function: Callable[[Tree], Tree]) -> "Normalizer":
        """For the same numbers in another layout. `function` is applied to the mean and to the deviation."""
        return Normalizer(function(self.mean), function(self.std), self.clip)


class Reference(NamedTuple):
    """A mean return that came with the policy."""

    mean_return: float
    source: str


class Policy(nn.Module):
    """Scaling, normaliser and action mapping live inside. A call changes nothing, so an attack may probe freely."""

    recipe: Recipe
    normalizer: Normalizer | None = None
    action_mode: ActionMode = "greedy"
    observation_shape: tuple[int, ...] | None = None
    """Of one raw observation, where the file states it."""
    description: str = ""
    """Its format and kind."""
    runtime: str = ""
    """What runs it outside feint, where feint can run it by that too."""
    references: tuple[Reference, ...] = ()
    notices: tuple[str, ...] = ()
    """What the loader decided for the user."""
    warnings: tuple[str, ...] = ()
    """Signs that it is not being run as it was trained."""
    no_gradient: str = ""
    """Why it has none, where its loader knows."""
    mask_paths: tuple[str, ...] = ()
    """The leaves of its observation that it reads as action masks. They are never attacked."""

    files: tuple[Path, ...] = ()
    """The files and folders of the user's that loading it reads."""
    script: Script | None = None
    """The user's function that made it."""
    names_own_code: bool = False
    """Whether its pickles name classes or functions of the user's."""

    draws: bool = False
    """Whether its outputs are random, as behind some defences. The loop then calls `drawn`."""
    blocks_itself: bool = False
    """Whether its convolutions, if it has any, are computed by blocks already."""

    def __call__(self, observation: Tree, memory: Tree = None) -> Decision:
        with self.convolving(observation):
            return super().__call__(observation, memory)

    def convolving(self, observation: Tree) -> AbstractContextManager[Any]:
        """Only a pass that seeks the gradient of an image is computed by blocks, so it acts as its own library does."""
        if self.blocks_itself or not torch.is_grad_enabled():
            return nullcontext()
        images = (x for x in leaves(observation).values() if x.requires_grad and x.ndim >= 4 and x.is_cpu)
        return Blocked() if next(images, None) is not None else nullcontext()

    @property
    def scores(self) -> bool:
        """False if it has turned out to give only the actions that it chose."""
        return True

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        """Only its `actions` and `memory` need be there. The loop and the optimisers ask for no more."""
        return self(observation, memory)

    def drawn(self, observation: Tree, memory: Tree, noise: Noise) -> Decision:
        """With the episodes' own random draws, which an attack's calls never see."""
        return self(observation, memory)

    def initial_memory(self, batch: int) -> Tree:
        return None

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        """`observation` is raw, with a batch axis: floats as the environment gives them, pixels on 0 to 255."""
        raise NotImplementedError
