"""Which part of an observation goes to which input of a file, and in what shape."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from feint.base.errors import InputError
from feint.simulators.masks import is_mask_name
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK
from feint.simulators.wrappers import OBSERVATION
from feint.victims.files.program import Input
from feint.victims.files.side_inputs import is_noise_name
from feint.victims.inspection import misfit
from feint.victims.networks.masks import FLAGS, Coding


class Feed(NamedTuple):
    """How one leaf of an observation becomes one input."""

    path: str
    order: tuple[int, ...]
    """Of its axes, the batch included."""
    shape: tuple[int, ...]
    """The input's, on one observation."""
    copies: int
    """The file's own batch, if that is fixed at more than one. It is filled with one observation."""
    coding: Coding | None = None
    """Where the input is a mask, and writes it otherwise than the leaf's flags."""

    @classmethod
    def of(cls, path: str, shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> "Feed | None":
        """None if they do not fit. An image may have its channels at the other end, and any leaf may be flat."""
        orders = [tuple(range(len(shape) + 1))]
        if len(shape) == 3:
            orders += [(0, 3, 1, 2), (0, 2, 3, 1)]
        for order in orders:
            sizes = tuple(shape[axis - 1] for axis in order[1:])
            if len(wanted) == len(order) and all(a in (None, b) for a, b in zip(wanted[1:], sizes, strict=True)):
                return cls(path, order, (1, *sizes), wanted[0] or 1)
            fixed = tuple(size or 1 for size in wanted)
            if squeezed(fixed) in (squeezed(sizes), (math.prod(sizes),)):
                return cls(path, order, fixed, 1)
        return None

    def __call__(self, leaf: Tensor, dtype: torch.dtype) -> Tensor:
        """Pixels stay floats for an input of bytes, so that they keep their gradient."""
        leaf = self.coding.write(leaf > 0) if self.coding else leaf
        if dtype.is_floating_point or dtype == torch.bool or not leaf.is_floating_point():
            leaf = leaf.to(dtype)
        shape = (-1, *self.shape[1:]) if self.shape[:1] == (1,) else self.shape
        array = leaf.permute(self.order).reshape(shape).clone(memory_format=torch.contiguous_format)
        return torch.cat([array] * self.copies) if self.copies > 1 else array


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def own_paths(paths: Sequence[str], recipe: Recipe) -> dict[str, str]:
    """For each path, what the environment itself calls that leaf. The wrapper `action_mask` puts a key before it."""
    if not any(MASK in wrapper for wrapper in recipe.wrappers or ()):
        return {path: path for path in paths}
    return {path: re.sub(rf"^{OBSERVATION}(\.|$)", "", path) for path in paths}


def feeds_of(
    inputs: Sequence[Input], found: dict[str, Tensor], recipe: Recipe, masks: Mapping[int, Coding]
) -> dict[int, Feed]:
    """By the input's place. A leaf goes to the input that has its name, or else to the only one that has its size.

    Args:
        found: the leaves of some observations.
        masks: the inputs that act as masks. Without a name, only a leaf that holds a mask goes to one.
    """
    own = own_paths(list(found), recipe)
    named = {path: index for path in found if (index := _named(path, inputs, own)) is not None}
    feeds: dict[int, Feed] = {}
    for path, index in named.items():
        if not (feed := Feed.of(path, tuple(found[path].shape[1:]), inputs[index].shape)):
            raise _wrong_size(inputs, found, recipe)
        feeds[index] = feed
    for index in sorted(masks.keys() - feeds.keys()):
        if feed := _mask_feed(inputs[index], masks[index], {path: found[path] for path in _unread(found, feeds)}):
            feeds[index] = feed
    unnamed = [path for path in _unread(found, feeds) if path != MASK]
    for path in _unread(found, feeds):
        free = {index: given for index, given in enumerate(inputs) if index not in feeds}
        fitting = _by_size(path, found[path], free, masks)
        rivals = [other for other in unnamed if found[other].shape == found[path].shape]
        in_order = all(own[other].isdigit() or not own[other] for other in rivals)
        if fitting and len(rivals) > 1 and not in_order:
            raise InputError(
                f"{' and '.join(rivals)} of the observation have one shape, and no input has their names "
                f"({', '.join(map(str, inputs))}); export it with the observation's keys as the names of its inputs"
            )
        if fitting:
            hinted = (index for index in fitting if not own[path] and "obs" in inputs[index].name.lower())
            index = next(hinted, next(iter(fitting)))
            feeds[index] = fitting[index]
    if not any(feed.path != MASK for feed in feeds.values()):
        raise _wrong_size(inputs, found, recipe)
    recoded = {
        index for index, coding in masks.items() if index in feeds and feeds[index].path == MASK and coding != FLAGS
    }
    return {index: feed._replace(coding=masks[index]) if index in recoded else feed for index, feed in feeds.items()}


def _by_size(path: str, leaf: Tensor, free: Mapping[int, Input], masks: Mapping[int, Coding]) -> dict[int, Feed]:
    """The inputs that could take it, in order, but with any that may be a mask or noise last."""
    fitting = {}
    for index in sorted(free, key=lambda index: index in masks or is_noise_name(free[index].name)):
        is_mask = is_mask_name(free[index].name)
        suits = is_mask if path == MASK else not (is_mask and index in masks)
        if suits and (feed := Feed.of(path, tuple(leaf.shape[1:]), free[index].shape)):
            fitting[index] = feed
    return fitting


def _unread(found: dict[str, Tensor], feeds: dict[int, Feed]) -> list[str]:
    return [path for path in found if all(feed.path != path for feed in feeds.values())]


def _mask_feed(given: Input, coding: Coding, free: dict[str, Tensor]) -> Feed | None:
    fitting = {
        path: feed
        for path, leaf in free.items()
        if path == MASK or (path and coding.is_in(leaf))
        if (feed := Feed.of(path, tuple(leaf.shape[1:]), given.shape))
    }
    paths = [path for path in fitting if is_mask_name(path)] or list(fitting)
    if len(paths) > 1 and not all(path.isdigit() for path in paths):
        raise InputError(
            f"{' and '.join(paths)} of the observation could each be the mask that its input {given} takes; "
            f"call that key {given.name}"
        )
    # Of parts that have only places, a mask is the last.
    return fitting[paths[-1]] if paths else None


def _named(path: str, inputs: Sequence[Input], own: dict[str, str]) -> int | None:
    """The input that is called by this path, perhaps after a prefix such as `obs_`."""

    def words(name: str) -> str:
        return "_" + re.sub(r"[\W_]+", "_", name.lower())

    if not own[path] or own[path].isdigit():
        return None
    for index, given in enumerate(inputs):
        endings = [other for other in own if words(given.name).endswith(words(own[other]))]
        if endings and max(endings, key=lambda other: len(own[other])) == path:
            return index
    return None


def _wrong_size(inputs: Sequence[Input], found: dict[str, Tensor], recipe: Recipe) -> InputError:
    shapes = ", ".join(f"{path}{path and ': '}{list(leaf.shape[1:])}" for path, leaf in found.items())
    remedy = "give the `env` that it was trained in, with any `wrappers` that stack or flatten observations"
    return misfit(recipe, f"it takes {', '.join(map(str, inputs))}, and an observation is {shapes}", remedy)
