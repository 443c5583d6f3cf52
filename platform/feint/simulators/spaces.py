"""Observation spaces as trees, that of a team, and the layout of an image."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import Tensor

from feint.base.trees import Tree, leaves

AGENTS, ALIVE, MASK = "agents", "alive", "action_mask"
_SMALL_IMAGE = 2048
"""Numbers."""


class TeamSpace(spaces.Dict):
    """What each agent sees, whether it is alive, and which discrete actions are legal. Agents are the first axis."""

    def __init__(self, parts: Mapping[str, gymnasium.Space], names: Sequence[str]) -> None:
        super().__init__(list(parts.items()))
        self.names = tuple(names)


def space_tree(space: gymnasium.Space) -> Tree:
    """The tree that its observations have, with a space at each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: space_tree(branch) for key, branch in space.items()}
    return tuple(map(space_tree, space)) if isinstance(space, spaces.Tuple) else space


def numbering(space: gymnasium.Space) -> dict[str, np.ndarray]:
    """The places of each leaf's numbers, if an observation is flattened leaf after leaf."""
    sizes = {path: math.prod(leaf.shape or ()) for path, leaf in leaves(space_tree(space)).items()}
    ends = np.cumsum(list(sizes.values()))
    return {path: np.arange(end - size, end) for (path, size), end in zip(sizes.items(), ends, strict=True)}


def size_of(space: gymnasium.Space) -> int:
    return sum(math.prod(leaf.shape or ()) for leaf in leaves(space_tree(space)).values())


def is_image(space: gymnasium.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1


def has_large_image(space: gymnasium.Space) -> bool:
    """One that makes every step of a policy costly."""
    images = filter(is_image, leaves(space_tree(space)).values())
    return any(spaces.flatdim(image) > _SMALL_IMAGE for image in images)


def has_image(space: gymnasium.Space) -> bool:
    return any(map(is_image, leaves(space_tree(space)).values()))


def margin(bound: Any) -> Any:
    """How far past a bound of its Box a number may lie by rounding alone."""
    return 1e-5 * (1 + abs(bound))


def outside(boxes: Tree, observation: Tree) -> str:
    """The first number of one observation that lies outside its Box, in words, or nothing."""
    found = leaves(observation)
    for path, box in leaves(boxes).items():
        if isinstance(box, spaces.Box):
            values, low, high = (np.ravel(array).astype(float) for array in (found[path], box.low, box.high))
            for index in np.flatnonzero((values < low - margin(low)) | (values > high + margin(high))):
                bounds = f"[{low[index]:g}, {high[index]:g}]"
                return f"number {index}{path and f' of {path}'} is {values[index]:.3g} and not in {bounds}"
    return ""


class Picture(NamedTuple):
    """How an image leaf is seen as [channels, height, width]. Stacked frames count as channels."""

    shape: tuple[int, ...]
    colour_last: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], stacked: bool) -> "Picture":
        frame = shape[1:] if stacked else shape
        return cls(shape, len(frame) > 2 and frame[-1] <= frame[0])

    @property
    def _ordered(self) -> tuple[int, ...]:
        return (*self.shape[:-3], self.shape[-1], *self.shape[-3:-1]) if self.colour_last else self.shape

    @property
    def planes(self) -> tuple[int, int, int]:
        return math.prod(self._ordered[:-2]), *self._ordered[-2:]  # type: ignore[return-value]

    def to_planes(self, leaf: Tensor) -> Tensor:
        return (leaf.movedim(-1, -3) if self.colour_last else leaf).reshape(-1, *self.planes)

    def from_planes(self, planes: Tensor) -> Tensor:
        leaf = planes.reshape(-1, *self._ordered)
        return leaf.movedim(-3, -1) if self.colour_last else leaf
