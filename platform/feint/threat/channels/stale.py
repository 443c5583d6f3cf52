"""The channels that deliver true readings late: a delay, and readings that are lost.

A proposal has a number for each sensor, or one for the whole surface. What is measured is the age of each reading.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from feint.base.errors import InputError
from feint.base.seeds import Noise
from feint.base.trees import Tree, leaves, replace
from feint.simulators.layout import Layout
from feint.threat import T, Threat, Timed
from feint.threat.ball import Ball
from feint.threat.channels.base import BuiltInChannel, Delivery, DirectChannel, Moves, Played, Site, batch_size, levels
from feint.threat.channels.ration import Ration
from feint.threat.distribution import Gaussian
from feint.threat.past import Past
from feint.threat.places import NOBODY, as_readings, made_up, on_surface, owners_of
from feint.threat.times import Clock

MAX_DELAY = 1000
_MOST_AGES = 5
"""Among which a search chooses."""


class Stale(BuiltInChannel):
    has_tolerances: ClassVar[bool] = False

    def check_limits(self, norm: str, has_change: bool) -> None:
        if norm != "linf":
            raise ValueError("with late readings each number has a limit of its own; leave out `norm`")


class Delay(Stale, Timed):
    """A reading is up to ε steps old."""

    in_seconds: bool = False
    """Whether ε is. A unit on `eps` says so."""

    def in_steps(self, threat: T, clock: Clock) -> T:
        """A reading that comes between two steps is seen at the later one."""
        if not self.in_seconds:
            return threat
        steps = float(clock.steps(f"{threat.eps:g}s"))
        if steps > MAX_DELAY:
            raise InputError(f"eps: {threat.eps:g}s is {steps:.0f} steps, and the limit is {MAX_DELAY}; shorten it")
        return threat.with_channel(Delay()).model_copy(update={"eps": steps})

    def check_eps(self, eps: float) -> None:
        if not self.in_seconds and (not eps.is_integer() or eps > MAX_DELAY):
            raise ValueError(f"eps: a delay is a whole number of steps, up to {MAX_DELAY}, or a time such as 40ms")

    def eps_below(self, eps: float) -> float:
        return eps if self.in_seconds else float(math.floor(eps + 1e-9))

    @classmethod
    def words(cls, name: str, norm: str, unit: str) -> str:
        return "delayed readings"

    def open(self, threat: Threat, site: Site) -> "DelayedReadings":
        return DelayedReadings(threat.in_steps(site.clock(threat)), site.layout(threat))


class Dropout(Stale):
    """A share ε of the readings is lost."""

    def is_rationed(self, discrete_actions: bool) -> bool:
        return True

    def check_eps(self, eps: float) -> None:
        if eps > 1:
            raise ValueError("eps: is the share of readings that may be lost; give it from 0 to 1, as in 0.1")

    def eps_below(self, eps: float) -> float:
        return min(eps, 1.0)

    def check_limits(self, norm: str, has_change: bool) -> None:
        super().check_limits(norm, has_change)
        if has_change:
            raise ValueError("a reading is lost or it is not, so `dropout` has no `change`; leave it out")

    @classmethod
    def words(cls, name: str, norm: str, unit: str) -> str:
        return "lost readings"

    def open(self, threat: Threat, site: Site) -> "LostReadings":
        return LostReadings(threat, site.layout(threat))


class StaleReadings(DirectChannel):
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

    def harshest(self, ball: Ball) -> Tensor:
        return ball.zeros() + ball.eps

    def in_words(self, perturbations: Tensor) -> dict[str, str]:
        ages = dict(zip(sorted(self.threat.sensors or [""]), perturbations.amax(0).tolist(), strict=True))
        return {
            name or self.threat.channel.name: f"{name or 'readings'} up to {age:g} step{'s' * (age != 1)} old"
            for name, age in ages.items()
        }

    def noted(self, step: Played) -> np.ndarray:
        return (
            np.zeros(self.shape, int)
            if step.perturbation is None
            else step.perturbation.round().long().numpy(force=True)
        )

    def exported(self, notes: Sequence[np.ndarray]) -> dict[str, Any]:
        return {"readings": list(self._ages(np.array(notes)))}

    def _ages(self, ages: np.ndarray) -> Iterator[dict[str, Any]]:
        for path, owners in self.owners.items():
            for place, name in enumerate(sorted(self.threat.sensors or [""])):
                if features := np.flatnonzero(owners == place).tolist():
                    yield {"sensor": name, "path": path, "features": features, "ages": self._by_step(ages[:, place])}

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


class DelayedReadings(StaleReadings):
    """A proposal is an age in steps.

    The state is the past readings, newest first, the steps played, and the ages that were last asked for.
    """

    unit: ClassVar[str] = "steps"

    def __init__(self, threat: Threat, layout: Layout) -> None:
        self._oldest = int(threat.eps)
        super().__init__(threat, layout, min(max(self._oldest + 1, 2), _MOST_AGES))

    def opening(self, first: Tree) -> Tree:
        past = tuple(flat.unsqueeze(1).repeat(1, self._oldest, 1) for flat in self._readings(first))
        steps = torch.zeros(batch_size(first), 1, dtype=torch.long)
        return past, steps, steps.repeat(1, *self.shape)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        past, steps, asked = state
        known = [
            torch.cat([now.unsqueeze(1), then], 1) for now, then in zip(self._readings(observation), past, strict=True)
        ]
        past = tuple(each[:, : self._oldest] for each in known)
        if proposal is None:
            return Delivery(observation, (past, steps + 1, asked))
        asked = proposal.detach().clamp(0, self._oldest).round().long()
        ages = asked.minimum(steps)
        pairs = zip(known, self._by_number(ages), strict=True)
        delivered = self._written(observation, tuple(each.gather(1, age.unsqueeze(1))[:, 0] for each, age in pairs))
        return Delivery(delivered, (past, steps + 1, asked), ages.double(), ages.amax(1).double())

    def at_random(self, ball: Ball, noise: Noise) -> Tensor:
        return (noise.uniform(*self.shape) * (self._oldest + 1)).floor()

    def by_chance(self, ball: Ball, noise: Noise, state: Tree) -> Tensor:
        """A latency lasts for the episode, unless the threat says how fast it changes."""
        distribution = self.threat.distribution
        if isinstance(distribution, Gaussian):
            drawn = (distribution.gaussian * self._oldest * noise.normal(*self.shape)).abs()
        else:
            drawn = self.at_random(ball, noise) if distribution == "uniform" else self.harshest(ball)
        _, steps, asked = state
        return drawn if self.threat.change else drawn.where(steps == 0, asked)

    def parameters(self, perturbation: Tensor, ages: np.ndarray) -> dict[str, Tensor]:
        """A constant delay, once enough steps have passed to show it."""
        if not self.threat.is_constant:
            return {}
        shown = perturbation.where(torch.as_tensor(ages >= self._oldest).unsqueeze(1), torch.nan)
        return dict(zip(sorted(self.threat.sensors or ["delay"]), shown.T, strict=True))


class LostReadings(StaleReadings):
    """A reading is lost where the proposal is above 0. The state is the last readings, and each sensor's ration."""

    unit: ClassVar[str] = "share"

    def __init__(self, threat: Threat, layout: Layout) -> None:
        super().__init__(threat, layout, 2)

    def opening(self, first: Tree) -> Tree:
        return self._readings(first), Ration.fresh(batch_size(first), *self.shape)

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

    def by_chance(self, ball: Ball, noise: Noise, state: Tree) -> Tensor:
        return self.at_random(ball, noise)
