"""Lays the attackable numbers of an observation tree out as one vector, and puts such a vector back."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.devices import to_host
from feint.base.errors import InputError, located, unknown
from feint.base.trees import Tree, leaves, replace
from feint.envs.spaces import AGENTS, ALIVE, is_image, margin
from feint.threat import SurfaceChoice
from feint.threat.places import NOBODY, attacked_agents, owners_of, path_of, readable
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


def _attackable(space: gymnasium.Space) -> dict[str, spaces.Box]:
    return {
        path: leaf
        for path, leaf in readable(space).items()
        if isinstance(leaf, spaces.Box) and (np.issubdtype(leaf.dtype, np.floating) or is_image(leaf))
    }


def _check_sensors(space: gymnasium.Space, sensors: Mapping[str, Sensor]) -> None:
    boxes = _attackable(space)
    for name, sensor in sensors.items():
        with located(f"sensors.{name}"):
            path = path_of(sensor, space)
            if path not in boxes:
                raise InputError(f"{readable(space)[path]} holds no real numbers or pixels to perturb; leave it out")
            if is_image(boxes[path]) and (sensor.tolerance or 0) < 1:
                raise InputError("the tolerance of an image is in grey levels, from 0 to 255; give 1 or more")


def _boxes(space: gymnasium.Space, choice: SurfaceChoice) -> dict[str, spaces.Box]:
    boxes = _attackable(space)
    for key in choice.keys or ():
        if key not in boxes:
            raise unknown("attackable key", key, filter(None, boxes))
    boxes = {path: box for path, box in boxes.items() if choice.keys is None or path in choice.keys}
    if not boxes:
        raise InputError(f"observations of {space} hold no real numbers or pixels to perturb")
    if len({is_image(box) for box in boxes.values()}) > 1:
        raise InputError(
            "pixels and vectors have different units of ε; choose one kind with `surface: {keys: [...]}`, "
            "or give each a tolerance under `sensors`"
        )
    if choice.features and len(boxes) > 1:
        raise InputError("`features` needs a single array; name its key with `keys`")
    return boxes


def _part(path: str, box: spaces.Box, choice: SurfaceChoice) -> _Part:
    size = box.low.size
    if choice.newest_frame:
        return _Part(path, None, size // box.shape[0])
    if not choice.features:
        return _Part(path, None, size)
    if max(choice.features) >= size:
        raise InputError(f"feature {max(choice.features)} does not exist; the observation has 0 to {size - 1}")
    index = torch.tensor(sorted(set(choice.features)))
    return _Part(path, index, len(index))


def _sensors_part(path: str, owners: np.ndarray) -> _Part:
    index = np.flatnonzero(owners != NOBODY)
    return _Part(path, None if len(index) == len(owners) else torch.tensor(index), len(index))


def _team_part(box: spaces.Box, agents: Tensor, choice: SurfaceChoice) -> _Part:
    own = _part(AGENTS, spaces.Box(box.low[0], box.high[0], dtype=box.low.dtype.type), choice)
    index = own.take(torch.arange(box.low.size).reshape(len(agents), -1)[agents]).flatten()
    return _Part(AGENTS, index, len(index))


class Surface:
    """`low`, `high` and `scale` are [size], in raw units; `scale` is the raw length of one unit of ε."""

    def __init__(
        self,
        space: gymnasium.Space,
        choice: SurfaceChoice,
        std: Tree,
        stacked: bool,
        sensors: Mapping[str, Sensor] | None = None,
    ) -> None:
        """`std` is a normaliser's, for the leaves that it scales. With `sensors`, their tolerances take its place."""
        if choice.newest_frame and not stacked:
            raise InputError("`newest_frame` needs stacked frames, as Atari has; use `all` or `features`")
        self.newest_frame = choice.newest_frame
        attacked = attacked_agents(space, choice)
        self.agents = agents = None if attacked is None else torch.tensor(attacked)
        """In a team, which agents are attacked. Their numbers lie one agent after another."""
        self.balls = 1 if attacked is None else int(attacked.sum())
        self.sensors: dict[str, np.ndarray] = {}
        """The places of each one's numbers in a perturbation."""
        if sensors:
            _check_sensors(space, sensors)
            owners = owners_of(space, choice, sensors)
            boxes = {path: _attackable(space)[path] for path in owners}
            self._parts = [_sensors_part(path, owners[path]) for path in boxes]
            names = sorted(sensors)
            tolerances = np.array([sensors[name].tolerance for name in names])
            scales = [tolerances[owners[path]].reshape(box.shape) for path, box in boxes.items()]
            in_order = np.concatenate([own[own != NOBODY] for own in owners.values()])
            self.sensors = {name: np.flatnonzero(in_order == names.index(name)) for name in sensors}
        else:
            boxes = _boxes(space, choice)
            self._parts = [
                _part(path, box, choice) if agents is None else _team_part(box, agents, choice)
                for path, box in boxes.items()
            ]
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
        whole = next(iter(boxes.values())).shape[int(choice.newest_frame) :]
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

    def carry(self, delivered: Tree, fresh: Tree) -> Tree:
        """What the victim would see next if left alone: on `newest_frame`, older frames stay as they were delivered."""
        return torch.cat([delivered[:, 1:], fresh[:, -1:]], 1) if self.newest_frame else fresh
