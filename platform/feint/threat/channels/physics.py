"""Masses, friction and the like differ from the simulator's own, for a whole episode."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Self, get_args

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from feint.base.errors import InputError, located
from feint.base.seeds import Noise
from feint.base.settings import Name
from feint.base.trees import Tree
from feint.simulators.physics.edits import Edit
from feint.simulators.physics.trial import nominal_of, tried
from feint.simulators.recipe import Recipe
from feint.threat import Divisible, SurfaceChoice, Threat
from feint.threat.ball import Ball
from feint.threat.channels.base import BuiltInChannel, Delivery, DirectChannel, Moves, Site, batch_size
from feint.threat.parameters import AXES, How, Parameter
from feint.threat.surface import Surface

_MOST_PARAMETERS = 256
_SIGNED = ("center_of_mass", "zero", "attribute")
_LEAST = 0.01
"""Under an ε above 1, what is never negative within its stated ends stays above this share of the lower one."""
_DECIMALS = 6
"""Of a share, so that a proposal which has been through float32 gives the same physics."""
_MOST_SPELLED_OUT = 3


class Physics(BuiltInChannel, Divisible):
    """The simulator's parameters differ. They are chosen once for each episode."""

    states_limits: ClassVar[bool] = True

    parameters: Annotated[dict[Name, Parameter], Field(min_length=1, max_length=_MOST_PARAMETERS)]
    """By names of your own, as in `{payload: {mass: torso, add: [0, 2]}}`."""

    @property
    def senses(self) -> bool:
        return False

    @property
    def changes_environments(self) -> bool:
        return True

    @property
    def holds_for_an_episode(self) -> bool:
        return True

    def check_limits(self, norm: str, has_change: bool) -> None:
        if norm != "linf" or has_change:
            raise ValueError("parameters have their own limits, and hold for an episode; leave out `norm` and `change`")

    def elements_of(self, threat: Threat) -> tuple[str, ...]:
        return tuple(self.parameters)

    def only(self, threat: Threat, elements: Collection[str]) -> Self:
        kept = {name: parameter for name, parameter in self.parameters.items() if name in elements}
        return self.model_copy(update={"parameters": kept})

    def limits_in_words(self) -> str:
        (name, first), *others = self.parameters.items()
        ends = {"range": "{:g} to {:g}", "add": "{:+g} to {:+g}", "scale": "× {:g} to {:g}"}[first.how]
        return ", ".join(self.parameters) if others else f"{name} {ends.format(*first.ends)}"

    @classmethod
    def words(cls, name: str, norm: str, unit: str) -> str:
        return "changed physics"

    def open(self, threat: Threat, site: Site) -> "OpenPhysics":
        return OpenPhysics(self, threat, site)


class _OpenParameter:
    """A *level* is a value, an amount that is added, or a factor. A *share* runs from −1 at its lower end to 1 at its
    upper, through the nominal level, or else through the middle. Both have a number for each that an attack chooses."""

    def __init__(self, name: str, parameter: Parameter, recipe: Recipe, eps: float) -> None:
        self.name, self.how, self.quantity = name, parameter.how, parameter.quantity
        self._eps = eps
        self._low, self._high = parameter.ends
        self.reading, self._is_steady = nominal_of(recipe, self.quantity)
        values = self.reading.values
        own = values if parameter.each or len(np.unique(values, axis=0)) > 1 else values[:1]
        own = own if parameter.each else own.mean(0, keepdims=True)
        self._shape = own.shape
        self._nominal = own.ravel() if self.how == "range" else np.full(own.size, float(self.how == "scale"))
        self.is_outside = (self._nominal < self._low) | (self._nominal > self._high)
        self._pivot = np.where(self.is_outside, (self._low + self._high) / 2, self._nominal)
        self.size = own.size
        self.reach = np.maximum(self._high - self._pivot, self._pivot - self._low)
        targets = self.reading.labels if parameter.each else [""]
        axes = [AXES[axis] for axis in self.quantity.axes] if parameter.center_of_mass else [""]
        self.labels = [".".join(filter(None, (target, axis))) for target in targets for axis in axes]
        self._floor = self._lowest_level()

    def lowest(self, values: np.ndarray) -> np.ndarray:
        """What it makes of these values, at its lower end."""
        if self.how == "range":
            return np.full_like(values, self._low)
        return values * self._low if self.how == "scale" else values + self._low

    def _lowest_level(self) -> float:
        values = self.reading.values
        if self.quantity.kind in ("center_of_mass", "zero") or (self.how != "scale" and values.min() < 0):
            return -np.inf
        least = values.min() if self.how == "add" else 0
        return _LEAST * (least + self._low) - least if least + self._low >= 0 else -np.inf

    def try_out(self, recipe: Recipe, must_matter: bool) -> None:
        """A small ε may well have no effect, so then the stated ends are tried too."""
        values = self.reading.values
        ends = [share for share in self.bounds if not np.array_equal(self.edit(share, 1).of(values), values)]
        if not ends:
            cause = f"it stays at {values.flat[0]:g}"
            raise InputError(f"it has no effect, since {cause}; give other ends, or use `add` for what is 0")
        if self._eps:
            multiples = [self._eps, 1] if self._eps < 1 else [self._eps]
            self.quantity = tried(recipe, [self.edit(share, eps) for eps in multiples for share in ends], must_matter)

    @property
    def bounds(self) -> np.ndarray:
        """[2, size], of a share. Where an end adds 0 or multiplies by 1, that side leaves it alone."""
        has_room = (
            np.stack([self._pivot > self._low, self._pivot < self._high]) | self.is_outside | (self.how == "range")
        )
        return has_room * np.array([[-1.0], [1.0]])

    @property
    def farthest(self) -> np.ndarray:
        """The share of the end that is farther from the nominal level."""
        return np.where(self._high - self._nominal >= self._nominal - self._low, 1.0, -1.0)

    def evenly(self, fractions: np.ndarray) -> np.ndarray:
        """The shares of the levels that lie these fractions of the way from the lower end to the upper."""
        distance = self._low + fractions * (self._high - self._low) - self._pivot
        side = np.where(distance > 0, self._high - self._pivot, self._pivot - self._low)
        shares = np.divide(distance, side, out=np.full_like(distance, self._low == self._high), where=side > 0)
        is_left_alone = (shares.round(_DECIMALS) == 0) & (self.is_outside | (not self._is_steady))
        return np.where(is_left_alone & (self.how == "range"), self.farthest * 10.0**-_DECIMALS, shares)

    def levels(self, shares: np.ndarray, eps: float) -> np.ndarray:
        """A share of exactly 0 leaves the environment alone."""
        end = np.where(shares > 0, self._high, self._low)
        stated = (1 - abs(shares)) * self._pivot + abs(shares) * end
        return np.where(shares == 0, self._nominal, np.maximum((1 - eps) * self._nominal + eps * stated, self._floor))

    def edit(self, shares: np.ndarray, eps: float) -> Edit:
        levels = self.levels(shares, eps)
        if self.how == "range":
            # Under a small ε, things whose own values differ each stay near theirs.
            kept = max(1 - eps, 0) if self._is_steady else 0
            factor = np.where(shares == 0, 1, kept)
            offset = levels - factor * self._nominal
        else:
            factor, offset = (levels, 0 * levels) if self.how == "scale" else (np.ones_like(levels), levels)
        return Edit(self.quantity, factor.reshape(self._shape), offset.reshape(self._shape))

    def recorded(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        """What the environment has drawn for itself is not known here."""
        is_known = (shares != 0) | self._is_steady | (self.how != "range")
        levels = np.where(is_known, self.levels(shares, self._eps), np.nan).T
        names = [f"{self.name}.{label}" for label in self.labels] if self.size > 1 else [self.name]
        return dict(zip(names, levels, strict=True))

    def in_words(self, shares: np.ndarray) -> str:
        levels = self.levels(shares, self._eps)
        sign, unit = ("× ", "") if self.how == "scale" else ("", f" {self.reading.unit}".rstrip())
        if levels.min() == levels.max():
            return f"{self.name} {sign}{levels[0]:.3g}{unit}"
        if self.size > _MOST_SPELLED_OUT:
            return f"{self.name} {sign}{levels.min():.3g} to {levels.max():.3g}{unit}"
        each = (f"{label} {sign}{level:.3g}{unit}" for label, level in zip(self.labels, levels, strict=True))
        return f"{self.name} ({', '.join(each)})"


def _check_possible(parameters: list[_OpenParameter]) -> None:
    """They are in the order in which they apply."""
    lowest: dict[tuple[str, str, int], tuple[np.ndarray, str]] = {}
    for parameter in parameters:
        kind, (labels, values, unit) = parameter.quantity.kind, parameter.reading
        for (row, column), own in np.ndenumerate(values):
            key = kind, labels[row], parameter.quantity.axes[column]
            before, other = lowest.get(key, (own, ""))
            what = f"parameters.{parameter.name}: the {kind.replace('_', ' ')} of {labels[row]}"
            if other and parameter.how == "range":
                raise InputError(f"{what} has a `range` in {other} already; use `add` or `scale`")
            low = parameter.lowest(np.asarray(before))
            lowest[key] = low, parameter.name
            if kind not in _SIGNED and (low < 0 <= own or (kind == "mass" and low == 0 < own)):
                raise InputError(f"{what} would be {f'{low:.3g} {unit}'.strip()}; raise the lower end")


class OpenPhysics(DirectChannel):
    """A proposal is ε times the shares of all parameters, in the order of their names. An episode's first one holds."""

    unit = "tolerance"

    def __init__(self, settings: Physics, threat: Threat, site: Site) -> None:
        opened = {}
        for name, parameter in settings.parameters.items():
            with located(f"parameters.{name}"):
                opened[name] = _OpenParameter(name, parameter, site.recipe, threat.eps)
        self._parameters = list(opened.values())
        self._laid_out = [opened[name] for name in sorted(opened)]
        self._applied = sorted(self._laid_out, key=lambda parameter: get_args(How).index(parameter.how))
        _check_possible(self._applied)
        for name, parameter in settings.parameters.items():
            with located(f"parameters.{name}"):
                opened[name].try_out(site.recipe, not parameter.rare)
        sizes = [parameter.size for parameter in self._laid_out]
        self.shape = (sum(sizes),)
        super().__init__(threat, Surface(spaces.Box(-np.inf, np.inf, self.shape), SurfaceChoice(), None, False))
        places = dict(zip(sorted(opened), np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
        self.surface.sensors = {name: places[name] for name in opened}
        self.surface.scale = torch.tensor(np.concatenate([parameter.reach for parameter in self._laid_out]))
        self._bounds = torch.tensor(np.concatenate([parameter.bounds for parameter in self._laid_out], 1))
        self.moves = Moves(*self.shape)
        self.set_once = tuple(self.surface.sensors.values())

    def opening(self, first: Tree) -> Tensor:
        """The perturbation that holds, once it has been chosen."""
        return torch.full((batch_size(first), *self.shape), torch.nan, dtype=torch.float64)

    def summary(self, state: Tensor) -> Tensor:
        return state.nan_to_num().float()

    def edits(self, proposal: Tensor) -> list[list[Edit]]:
        shares = self._shares(self._allowed(proposal))
        return [
            [
                each.edit(shares[each.name][row], self.threat.eps)
                for each in self._applied
                if shares[each.name][row].any()
            ]
            for row in range(len(proposal))
        ]

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tensor) -> Delivery:
        held = state.where(~state.isnan(), 0 if proposal is None else self._allowed(proposal))
        return Delivery(observation, held, held, held.abs().amax(1))

    def harshest(self, ball: Ball) -> Tensor:
        """What is stated to be away from its nominal level is not left there."""
        shares = np.concatenate([each.farthest * each.is_outside for each in self._laid_out])
        return ball.zeros() + ball.eps * torch.tensor(shares).float()

    def by_chance(self, ball: Ball, noise: Noise, state: Tree) -> Tensor:
        if self.threat.distribution != "uniform":
            return super().by_chance(ball, noise, state)
        return self.evenly(ball, noise.uniform(*self.shape))

    def evenly(self, ball: Ball, fractions: Tensor) -> Tensor:
        on_host = fractions.numpy(force=True)
        shares = [each.evenly(on_host[:, self.surface.sensors[each.name]]) for each in self._laid_out]
        return ball.eps * torch.tensor(np.concatenate(shares, 1)).float().where(~fractions.isnan(), 0)

    def parameters(self, perturbation: Tensor, ages: np.ndarray) -> dict[str, Tensor]:
        shares = self._shares(perturbation)
        recorded = (each.recorded(shares[each.name]) for each in self._parameters)
        return {name: torch.tensor(levels) for columns in recorded for name, levels in columns.items()}

    def in_words(self, perturbations: Tensor) -> dict[str, str]:
        shares = self._shares(perturbations[:1])
        return {each.name: each.in_words(shares[each.name][0]) for each in self._parameters}

    def _allowed(self, proposal: Tensor) -> Tensor:
        eps = self.threat.eps
        return proposal.detach().double().clamp(*(eps * self._bounds).clamp(-eps, eps))

    def _shares(self, perturbation: Tensor) -> dict[str, np.ndarray]:
        """[rows, size] for each parameter."""
        shares = (perturbation.numpy(force=True).astype(float) / (self.threat.eps or 1)).round(_DECIMALS)
        return {name: shares[:, places] for name, places in self.surface.sensors.items()}
