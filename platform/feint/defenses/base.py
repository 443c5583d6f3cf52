"""What every defence at test time is."""

from collections.abc import Callable, Set
from typing import ClassVar

import numpy as np
import torch

from feint.attacks.collection import FinalStage
from feint.base.seeds import Noise, PooledNoise
from feint.base.settings import Settings
from feint.base.trees import Tree, leaves, tree_map
from feint.learning.stage import Product
from feint.victims.policy import Decision, Policy

Filter = Callable[[Tree, Noise], Tree]


def _itself(observation: Tree) -> Tree:
    return observation


class Defended(Policy):
    blocks_itself: ClassVar[bool] = True

    def __init__(self, policy: Policy, draws: bool) -> None:
        super().__init__()
        self.policy, self.draws = policy, draws
        self.recipe, self.normalizer, self.action_mode = policy.recipe, policy.normalizer, policy.action_mode

    def initial_memory(self, batch: int) -> Tree:
        return self.policy.initial_memory(batch)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        """Each call has fresh draws, from torch's generator, which a step seeds."""
        rows, seed = len(next(iter(leaves(observation).values()))), int(torch.randint(2**62, (), device="cpu"))
        return self.drawn(observation, memory, PooledNoise(rows, np.random.default_rng(seed)))


class Filtered(Defended):
    """The policy sees what the filter gives, and a gradient goes back through `surrogate` in its place."""

    def __init__(
        self, policy: Policy, through: Filter, draws: bool, surrogate: Callable[[Tree], Tree] = _itself
    ) -> None:
        super().__init__(policy, draws)
        self.through, self._surrogate = through, surrogate

    def drawn(self, observation: Tree, memory: Tree, noise: Noise) -> Decision:
        with torch.no_grad():
            filtered = self.through(tree_map(lambda x: x.detach().clone(), observation), noise)
        if torch.is_grad_enabled() and any(leaf.requires_grad for leaf in leaves(observation).values()):
            filtered = tree_map(
                lambda value, path: value + (path - path.detach()) if path.requires_grad else value,
                filtered,
                self._surrogate(observation),
            )
        return self.policy(filtered, memory)


class Defense(Settings):
    """Its fields are its settings. Most need only `filter`."""

    version: ClassVar[int] = 1
    """Raise it when the same settings would give other results, so that stored ones are not reused."""
    needs: ClassVar[Set[str]] = frozenset()
    """`images`, if the observation must be one image or one stack."""
    draws: ClassVar[bool] = False
    """Whether it uses its `noise`."""

    adaptive: bool = True
    """Attacks are handed the policy with its defence. With `false` they get the bare one, as in the AAT paper."""

    def stage(self) -> FinalStage | None:
        """What is fitted on the victim's clean play."""
        return None

    def wrap(self, policy: Policy, product: Product | None) -> Policy:
        return Filtered(policy, self.filter, self.draws)

    def filter(self, observation: Tree, noise: Noise) -> Tree:
        """A batch of raw observations, as the policy is to see them. Gradients go straight through it."""
        raise NotImplementedError


class Undefended(Defense):
    """The policy as it is."""
