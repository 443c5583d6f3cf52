"""Lays the attackable numbers of an observation tree out as one vector, and puts such a vector back."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.devices import to_host
from feint.base.errors import InputError, located
from feint.base.trees import Tree, leaves, replace
from feint.simulators.layout import Layout
from feint.simulators.spaces import ALIVE, is_image, margin, space_tree
from feint.threat import SurfaceChoice
from feint.threat.past import Past
from feint.threat.places import NOBODY, as_readings, attacked_agents, made_up, on_surface, owners_of
from feint.threat.sensors import Sensor

GREY_LEVELS = 255


def rounds_away(eps: float) -> bool:
    """Whether ε is above zero but under one grey level."""
    return 0 < eps * GREY_LEVELS < 1 - 1e-9


class _Part(NamedTuple):
    path: str
    chosen: Tensor | None
    """Indices into the flattened leaf; None for its last `size` numbers, which may be all."""
    size: int

    def take(self, flat: Tensor) -> Tensor:
        if self.chosen is not None:
            return flat[..., self.chosen]
        return flat if self.size == flat.shape[-1] else flat[..., -self.size :]

    def put(self, flat: Tensor, values: Tensor) -> Tensor:
        if self.chosen is not None:
            return flat.index_copy(1, self.chosen, values)
        return values if self.size == flat.shape[1] else torch.cat([flat[:, : -self.size], values], 1)


def _attackable(layout: Layout) -> np.ndarray:
    """A flag for each real number or pixel."""
    flags = [
        isinstance(leaf, spaces.Box) and (np.issubdtype(leaf.dtype, np.floating) or is_image(leaf))
        for leaf in leaves(space_tree(layout.space)).values()
    ]
    return np.repeat(flags, [len(places) for places in layout.places.values()])


def _check_sensors(layout: Layout, owners: np.ndarray, sensors: Mapping[str, Sensor]) -> None:
    attackable = layout.by_leaf(_attackable(layout))
    for path, leaf in leaves(space_tree(layout.space)).items():
        for place in np.setdiff1d(owners[layout.places[path]], NOBODY):
            name = sorted(sensors)[place]
            with located(f"sensors.{name}"):
                if not attackable[path].all():
                    raise InputError(f"{leaf} holds no real numbers or pixels to perturb; leave it out")
                if is_image(leaf) and (sensors[name].tolerance or 0) < 1:
                    raise InputError("the tolerance of an image is in grey levels, from 0 to 255; give 1 or more")


def _chosen(layout: Layout, choice: SurfaceChoice, stacked: bool) -> np.ndarray:
    chosen = on_surface(layout, choice, _attackable(layout))
    if not chosen.any():
        raise InputError(f"observations of {layout.space} hold no real numbers or pixels to perturb")
    if choice.newest_frame and stacked:
        return chosen & (np.arange(len(chosen)) >= len(chosen) - len(chosen) // layout.space.shape[0])  # type: ignore[index]
    if choice.newest_frame and not layout.lineage.follow(chosen).any():
        raise InputError("`newest_frame` needs stacked frames, as Atari has; use `all` or `features`")
    return chosen & ~made_up(layout) if choice.newest_frame else chosen


def _part(path: str, chosen: np.ndarray) -> _Part:
    index = np.flatnonzero(chosen)
    return _Part(path, None if chosen[-len(index) :].all() else torch.tensor(index), len(index))


class Surface:
    """`low`, `high` and `scale` are [size], in raw units; `scale` is the raw length of one unit of ε."""

    def __init__(
        self,
        space: gymnasium.Space,
        choice: SurfaceChoice,
        std: Tree,
        stacked: bool,
        sensors: Mapping[str, Sensor] | None = None,
        layout: Layout | None = None,
        *,
        lasting: bool = False,
        with_past: bool = False,
    ) -> None:
        """`std` is a normaliser's, for the leaves that it scales. With `sensors`, their tolerances take its place.

        A `lasting` error, such as a bias, is a sensor's: it is on the newest frame, whatever the choice.
        `with_past` takes in every number that an error can reach, in the older frames too.
        """
        layout = layout or Layout(space)
        self.newest_frame = choice.newest_frame and stacked and not with_past
        """Whether it is the last of the frames on the first axis."""
        attacked = attacked_agents(space, choice)
        self.agents = None if attacked is None else torch.tensor(attacked)
        """In a team, which agents are attacked. Their numbers lie one agent after another."""
        self.balls = 1 if attacked is None else int(attacked.sum())
        if sensors:
            owners = owners_of(layout, choice, sensors)
            _check_sensors(layout, owners, sensors)
        else:
            owners = np.where(_chosen(layout, choice, stacked), 0, NOBODY)
        self.past: Past | None = None
        if (sensors or lasting or choice.features or choice.newest_frame) and not self.newest_frame:
            owners = as_readings(layout, owners)
            if with_past:
                owners = owners[layout.lineage.firsts(owners != NOBODY)]
            self.past = Past.of(layout, owners != NOBODY)
        chosen = owners != NOBODY
        self._parts = [_part(path, own) for path, own in layout.by_leaf(chosen).items() if own.any()]
        found = leaves(space_tree(space))
        boxes = {part.path: found[part.path] for part in self._parts}
        names = sorted(sensors or ())
        self.sensors = {name: np.flatnonzero(owners[chosen] == names.index(name)) for name in sensors or ()}
        """The places of each one's numbers in a perturbation."""
        self.names = {name: sensor.names * self.balls for name, sensor in (sensors or {}).items() if sensor.names}
        """Of those numbers, for each sensor that has any."""
        for name, sensor in (sensors or {}).items():
            if not sensor.spans and not with_past:
                with located(f"sensors.{name}"):
                    sensor.check_count(len(self.sensors[name]) // self.balls)
        if sensors:
            tolerances = layout.by_leaf(np.array([sensors[name].tolerance for name in names])[owners])
            scales = [tolerances[path].reshape(box.shape) for path, box in boxes.items()]
        elif len({is_image(box) for box in boxes.values()}) > 1:
            raise InputError(
                "pixels and vectors have different units of ε; choose one kind with `surface: {keys: [...]}`, "
                "or give each a tolerance under `sensors`"
            )
        else:
            units = leaves(to_host(std))
            scales = [np.asarray(GREY_LEVELS if is_image(box) else units.get(path, 1)) for path, box in boxes.items()]
        self.paths = tuple(boxes)
        self._leaf_sizes = [box.low.size for box in boxes.values()]
        images = [is_image(box) for box in boxes.values()]
        self.has_pixels = any(images)
        self.pixels = self.has_pixels and not sensors
        """Whether ε is on pixels scaled to [0, 1]."""
        self.grey = np.repeat(images, [part.size for part in self._parts])
        """Whether each of its numbers is a pixel."""
        whole = next(iter(boxes.values())).shape[int(self.newest_frame) :]
        if self.past and is_image(layout.wiring.own):
            whole = layout.wiring.own.shape
        self.picture = whole if all(images) and np.prod(whole) == len(self.grey) else None
        """Its shape, if it is one whole image."""

        def laid_out(arrays: list[np.ndarray]) -> Tensor:
            flat = [torch.tensor(array, dtype=torch.float64).flatten() for array in arrays]
            return torch.cat([part.take(values) for part, values in zip(self._parts, flat, strict=True)])

        self.low = laid_out([box.low for box in boxes.values()])
        self.high = laid_out([box.high for box in boxes.values()])
        self.least, self.most = self.low - margin(self.low), self.high + margin(self.high)
        """Past these, a value has left the space by more than rounding."""
        self.bounded_vector = not self.pixels and any(np.isfinite([b.low, b.high]).any() for b in boxes.values())
        self.whole_bytes = self.pixels and bool((self.low == 0).all() and (self.high == GREY_LEVELS).all())
        """Whether it is pixels that may take every grey level."""
        self.scale = laid_out(
            [np.broadcast_to(scale, box.shape) for scale, box in zip(scales, boxes.values(), strict=True)]
        )

    @cached_property
    def grey_on_device(self) -> Tensor:
        return torch.tensor(self.grey)

    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of its numbers, the path of its leaf, and its index in that leaf when flattened."""
        features = [
            part.take(torch.arange(size)).numpy(force=True)
            for part, size in zip(self._parts, self._leaf_sizes, strict=True)
        ]
        return np.repeat(self.paths, [part.size for part in self._parts]), np.concatenate(features)

    def entries(self) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """For each sensor in each leaf: where it lies in an observation, and its places in a perturbation."""
        leaf_of, feature_of = self.origins()
        for name, places in (self.sensors or {"": np.arange(len(leaf_of))}).items():
            for path in dict.fromkeys(leaf_of[places].tolist()):
                own = places[leaf_of[places] == path]
                yield {"sensor": name, "path": path, "features": feature_of[own].tolist()}, own

    def pieces(self, observation: Tree) -> list[Tensor]:
        """The raw values on the surface, [batch, n] for each leaf, in its own dtype."""
        found = leaves(observation)
        return [part.take(found[part.path].reshape(len(found[part.path]), -1)) for part in self._parts]

    def alive(self, observation: Tree) -> Tensor | None:
        """In a team, [batch, attacked agents]."""
        return None if self.agents is None else observation[ALIVE][:, self.agents] > 0

    def split(self, vector: Tensor) -> list[Tensor]:
        return list(vector.split([part.size for part in self._parts], -1)) if len(self._parts) > 1 else [vector]

    def write(self, observation: Tree, pieces: list[Tensor]) -> Tree:
        """A new observation with these values on the surface. Gradients flow to them."""
        found = leaves(observation)
        changed = {}
        for part, values in zip(self._parts, pieces, strict=True):
            leaf = found[part.path]
            changed[part.path] = part.put(leaf.reshape(len(leaf), -1), values).reshape(leaf.shape)
        return replace(observation, changed)
