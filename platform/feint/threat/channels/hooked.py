"""A user's channel, whose hooks are given a perturbation that has been held to the threat."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.errors import InputError, StepError
from feint.base.trees import Tree, leaves, tree_map
from feint.simulators.protocol import Simulator
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.channels.base import Delivery, DirectChannel, Moves, Site, batch_size
from feint.threat.surface import Surface

_MOST_NUMBERS = 1_000_000


class Hooked(DirectChannel):
    unit = "channel"

    def __init__(self, threat: Threat, site: Site) -> None:
        self._hooks = threat.traits
        size = self._hooks.size(site.observations, site.actions)
        if not isinstance(size, int | np.integer) or not 1 <= size <= _MOST_NUMBERS:
            raise InputError(f"{threat.channel.name}.size gave {size!r:.40}; return the numbers in one perturbation")
        self.shape = (int(size),)
        numbers = spaces.Box(-np.inf, np.inf, self.shape)
        super().__init__(threat, Surface(numbers, threat.surface, None, False, threat.sensors))
        self.moves = Moves(len(self.surface.scale))

    def at_reset(self, simulator: Simulator, rows: Sequence[int]) -> None:
        if self._hooks.has_hook("at_reset"):
            simulator.change(self._hooks.at_reset, rows)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        ball = Ball(self.threat, self.surface, torch.zeros(batch_size(observation), *self.shape), exact=True)
        errors, perturbation = ball.deliver(ball.zeros() if proposal is None else proposal)
        if self._hooks.senses:
            shown = self._hooks.sense(tree_map(torch.clone, observation), errors.clone())
            observation = self._like(observation, shown, "sense")
        return Delivery(observation, None, perturbation, ball.measure(perturbation), errors)

    def actuate(
        self, action: Tensor, outputs: Tensor, proposal: Tensor | None, sensed: Delivery
    ) -> tuple[Tensor, Delivery]:
        if self._hooks.has_hook("actuate"):
            action = self._like(action, self._hooks.actuate(action.clone(), sensed.errors.clone()), "actuate")
        return action, sensed

    def before_step(self, simulator: Simulator, delivery: Delivery) -> None:
        if self._hooks.has_hook("before_step"):
            errors = delivery.errors.numpy(force=True)
            simulator.change(self._hooks.before_step, range(len(errors)), errors)

    def _like(self, given: Tree, returned: Tree, hook: str) -> Tree:
        """In the dtypes of what the hook was given."""
        wanted, found = _shapes(given), _shapes(returned)
        if found != wanted:
            raise StepError(f"{self.threat.channel.name}.{hook} returned {found}; it must return {wanted}")
        return tree_map(lambda old, new: new.to(old.dtype), given, returned)


def _shapes(tree: Tree) -> dict[str, object]:
    found = leaves(tree).items()
    return {path: tuple(leaf.shape) if isinstance(leaf, Tensor) else type(leaf).__name__ for path, leaf in found}
