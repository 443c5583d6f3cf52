"""Lays the attackable numbers of an observation tree out as one vector, and puts such a vector back."""

from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.devices import to_host
from feint.base.errors import InputError, unknown
from feint.base.trees import Tree, leaves, replace
from feint.envs.spaces import AGENTS, ALIVE, MASK, TeamSpace, is_image, margin, space_tree
from feint.threat import SurfaceChoice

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


def _boxes(space: gymnasium.Space, choice: SurfaceChoice) -> dict[str, spaces.Box]:
    boxes = {
        path: leaf
        for path, leaf in leaves(space_tree(space)).items()
        if isinstance(leaf, spaces.Box)
        and (np.issubdtype(leaf.dtype, np.floating) or is_image(leaf))
        and path.rpartition(".")[2] != MASK
    }
    for key in choice.keys or ():
        if key not in boxes:
            raise unknown("attackable key", key, filter(None, boxes))
    boxes = {path: box for path, box in boxes.items() if choice.keys is None or path in choice.keys}
    if not boxes:
        raise InputError(f"observations of {space} hold no real numbers or pixels to perturb")
    if len({is_image(box) for box in boxes.values()}) > 1:
        raise InputError("pixels and vectors have different units of ε; choose one kind with `surface: {keys: [...]}`")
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


def _attacked(space: gymnasium.Space, choice: SurfaceChoice) -> Tensor | None:
    if not isinstance(space, TeamSpace):
        if choice.agents:
            raise InputError("`agents` needs a team, and this environment has one agent; leave it out")
        return None
    places = {key: index for index, name in enumerate(space.names) for key in (str(index), name)}
    for agent in choice.agents or ():
        if str(agent) not in places:
            raise unknown("agent", agent, space.names)
    chosen = [places[str(agent)] for agent in choice.agents or space.names]
    return torch.zeros(len(space.names), dtype=torch.bool).index_fill(0, torch.tensor(chosen), True)


def _team_part(box: spaces.Box, agents: Tensor, choice: SurfaceChoice) -> _Part:
    own = _part(AGENTS, spaces.Box(box.low[0], box.high[0], dtype=box.low.dtype.type), choice)
    index = own.take(torch.arange(box.low.size).reshape(len(agents), -1)[agents]).flatten()
    return _Part(AGENTS, index, len(index))


class Surface:
    """`low`, `high` and `scale` are [size], in raw units; `scale` is the raw length of one unit of ε."""

    def __init__(self, space: gymnasium.Space, choice: SurfaceChoice, std: Tree, stacked: bool) -> None:
        """`std` is a normaliser's, for the leaves that it scales."""
        if choice.newest_frame and not stacked:
            raise InputError("`newest_frame` needs stacked frames, as Atari has; use `all` or `features`")
        boxes = _boxes(space, choice)
        self.newest_frame = choice.newest_frame
        self.agents = agents = _attacked(space, choice)
        """In a team, which agents are attacked. Their numbers lie one agent after another."""
        self._parts = [
            _part(path, box, choice) if agents is None else _team_part(box, agents, choice)
            for path, box in boxes.items()
        ]
        self.paths = tuple(boxes)
        self.pixels = is_image(next(iter(boxes.values())))
        whole = next(iter(boxes.values())).shape[int(choice.newest_frame) :]
        self.picture = whole if self.pixels and np.prod(whole) == sum(part.size for part in self._parts) else None
        """Its shape, if it is one whole image."""
        units = leaves(to_host(std))
        scales = [GREY_LEVELS if self.pixels else np.asarray(units.get(path, 1)) for path in boxes]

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
