"""The channels that deliver true readings late: a delay, and readings that are lost.

A proposal has a number for each sensor, or one for the whole surface. What is measured is the age of each reading.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from feint.base.seeds import Noise
from feint.base.trees import Tree, leaves, replace
from feint.simulators.layout import Layout
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.channels.base import Delivery, DirectChannel, Moves, levels, rows_of
from feint.threat.channels.ration import Ration
from feint.threat.past import Past
from feint.threat.places import NOBODY, as_readings, made_up, on_surface, owners_of

_MOST_AGES = 5
"""Among which a search chooses."""


class Stale(DirectChannel):
    def __init__(self, threat: Threat, layout: Layout, choices: int) -> None:
        sensors = threat.sensors or {}
        self.shape = (len(sensors) or 1,)
        super().__init__(threat, levels(*self.shape, sensors))
        self.moves = Moves(self.shape[0] * choices, choices)
        if sensors:
            owners = owners_of(layout, threat.surface, sensors)
        else:
            owners = np.where(on_surface(layout, threat.surface, ~made_up(layout)), 0, NOBODY)
        owners = as_readings(layout, owners)
        self.past = Past.of(layout, owners != NOBODY)
        self.owners = {path: own for path, own in layout.by_leaf(owners).items() if (own != NOBODY).any()}
        """For each leaf that is read, flattened: each number's sensor, or `NOBODY`."""
        self._owners = tuple(torch.tensor(own) for own in self.owners.values())

    def pushed(self, ball: Ball, direction: Tensor) -> Tensor:
        choices = self.moves.choices
        return ball.eps * direction.unflatten(1, (-1, choices)).argmax(-1) / (choices - 1)

    def _readings(self, observation: Tree) -> tuple[Tensor, ...]:
        """[batch, numbers] for each leaf that a sensor reads."""
        found = leaves(observation)
        return tuple(found[path].reshape(len(found[path]), -1) for path in self.owners)

    def _by_number(self, by_sensor: Tensor) -> list[Tensor]:
        """Laid out as the readings are. A number that no sensor reads has the owner −1, and so gets the added 0."""
        padded = pad(by_sensor, (0, 1))
        return [padded[:, owners] for owners in self._owners]

    def _written(self, observation: Tree, readings: tuple[Tensor, ...]) -> Tree:
        found = leaves(observation)
        shaped = {path: flat.view(found[path].shape) for path, flat in zip(self.owners, readings, strict=True)}
        return replace(observation, shaped)


class Delay(Stale):
    """A proposal is an age in steps. The state is the past readings, newest first, and the steps played."""

    unit: ClassVar[str] = "steps"

    def __init__(self, threat: Threat, layout: Layout) -> None:
        self._oldest = int(threat.eps)
        super().__init__(threat, layout, min(max(self._oldest + 1, 2), _MOST_AGES))

    def opening(self, first: Tree) -> Tree:
        past = tuple(flat.unsqueeze(1).repeat(1, self._oldest, 1) for flat in self._readings(first))
        return past, torch.zeros(rows_of(first), 1, dtype=torch.long)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        past, steps = state
        known = [
            torch.cat([now.unsqueeze(1), then], 1) for now, then in zip(self._readings(observation), past, strict=True)
        ]
        state = tuple(each[:, : self._oldest] for each in known), steps + 1
        if proposal is None:
            return Delivery(observation, state)
        ages = proposal.detach().clamp(0, self._oldest).round().long().minimum(steps)
        pairs = zip(known, self._by_number(ages), strict=True)
        delivered = self._written(observation, tuple(each.gather(1, age.unsqueeze(1))[:, 0] for each, age in pairs))
        return Delivery(delivered, state, ages.double(), ages.amax(1).double())

    def at_random(self, ball: Ball, noise: Noise) -> Tensor:
        return (noise.uniform(*self.shape) * (self._oldest + 1)).floor()


class Dropout(Stale):
    """A reading is lost where the proposal is above 0. The state is the last readings, and each sensor's ration."""

    unit: ClassVar[str] = "share"

    def __init__(self, threat: Threat, layout: Layout) -> None:
        super().__init__(threat, layout, 2)

    def opening(self, first: Tree) -> Tree:
        return self._readings(first), Ration.fresh(rows_of(first), *self.shape)

    def summary(self, state: Tree) -> Tensor:
        return state[1].summary(self.threat.eps)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        held, ration = state
        wanted = torch.zeros_like(ration.spent) if proposal is None else proposal
        lost = (wanted > 0) & (ration.saved(self.threat.eps) >= 1) & (ration.steps > 0)
        triples = zip(self._by_number(lost), held, self._readings(observation), strict=True)
        readings = tuple(torch.where(*triple) for triple in triples)
        ration = ration.after(lost)
        return Delivery(self._written(observation, readings), (readings, ration), ration.run, ration.norm())

    def at_random(self, ball: Ball, noise: Noise) -> Tensor:
        return ball.eps * (noise.uniform(*self.shape) < ball.eps)
