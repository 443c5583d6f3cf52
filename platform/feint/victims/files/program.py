"""A file's function of several tensors as a network: which input is an observation, and which is memory."""

import copy
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from feint.base.errors import InputError, brief
from feint.base.trees import Tree, leaves
from feint.envs.recipe import Recipe
from feint.victims.inspection import misfit
from feint.victims.networks.attributes import changes
from feint.victims.networks.network import Network, Outputs, rows_in, rows_of, shapes_of

_DIRECTIONS = r"in(put)?s?|out(put)?s?|next|new|prev(ious)?|old|initial|final|updated"


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]
    """None where any size will do."""
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.name}: [{', '.join('?' if size is None else str(size) for size in self.shape)}]"

    def zeros(self) -> Tensor:
        return torch.zeros([size or 1 for size in self.shape], dtype=self.dtype)


class Program(nn.Module):
    """What a format gives: from a tensor for each of `inputs` to its outputs."""

    inputs: Sequence[Input]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        raise NotImplementedError


class Feed(NamedTuple):
    """How one leaf of an observation becomes one input."""

    path: str
    order: tuple[int, ...]
    """Of its axes, the batch included."""
    shape: tuple[int, ...]
    """The input's, on one observation."""
    copies: int
    """The file's own batch, if that is fixed at more than one. It is filled with one observation."""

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
            if _squeezed(fixed) in (_squeezed(sizes), (math.prod(sizes),)):
                return cls(path, order, fixed, 1)
        return None

    def __call__(self, leaf: Tensor, dtype: torch.dtype) -> Tensor:
        """Pixels stay floats for an input of bytes, so that they keep their gradient."""
        if dtype.is_floating_point or not leaf.is_floating_point():
            leaf = leaf.to(dtype)
        shape = (-1, *self.shape[1:]) if self.shape[:1] == (1,) else self.shape
        array = leaf.permute(self.order).reshape(shape).clone(memory_format=torch.contiguous_format)
        return torch.cat([array] * self.copies) if self.copies > 1 else array


def is_reset_flag(name: str) -> bool:
    """Such an input asks for the memory to be cleared. Each episode starts with a clear one, so it is always zero."""
    return re.fullmatch(r"(?i)episode_?starts?|dones?|resets?|is_first", name) is not None


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


class ProgramNetwork(Network):
    """Its state is a tensor for each input that an output feeds at the next step."""

    def __init__(self, program: Program, observations: Tree, recipe: Recipe, stated: Sequence[str]) -> None:
        super().__init__()
        self.program = program
        inputs = program.inputs
        first = rows_of(observations, slice(1))
        self._feeds = _feeds(inputs, leaves(first), recipe)
        self._copies = max(feed.copies for feed in self._feeds.values())
        others = [index for index in range(len(inputs)) if index not in self._feeds]
        self._memory = [index for index in others if not is_reset_flag(inputs[index].name)]
        self._fixed = {index: inputs[index].zeros() for index in others if index not in self._memory}
        self.initial = [inputs[index].zeros() for index in self._memory]
        if self._copies > 1 and others:
            raise InputError(f"it has a memory and a fixed batch of {self._copies}; export it with a batch of one")
        try:
            with torch.no_grad(), changes(program):
                outputs = program(self.arrays(first, [tensor.clone() for tensor in self.initial]))
        except Exception as error:
            taken = ", ".join(map(str, inputs))
            raise misfit(recipe, f"on the inputs {taken} it raised {brief(error)}") from error
        self.next_memory = _paired([inputs[index] for index in self._memory], outputs, stated)
        if unread := [path for path in leaves(first) if path not in {feed.path for feed in self._feeds.values()}]:
            self.notices += (f"no input takes these parts of the observation: {', '.join(unread)}",)
        if self._memory:
            pairs = (
                f"{inputs[index].name} from {name}" for index, name in zip(self._memory, self.next_memory, strict=True)
            )
            self.notices += (f"its memory starts each episode at zero, and is fed back: {', '.join(pairs)}",)

    def over(self, program: Program) -> "ProgramNetwork":
        """The same for another program that has the same inputs."""
        network = copy.copy(self)
        network._modules = {"program": program}
        return network

    def arrays(self, observation: Tree, state: Sequence[Tensor]) -> list[Tensor]:
        found = leaves(observation)
        inputs = self.program.inputs
        arrays = {index: feed(found[feed.path], inputs[index].dtype) for index, feed in self._feeds.items()}
        arrays |= dict(zip(self._memory, state, strict=True)) | self._fixed
        return [arrays[index] for index in range(len(inputs))]

    def forward(self, observation: Tree, state: Sequence[Tensor]) -> tuple[Outputs, list[Tensor]]:
        outputs = self.program(self.arrays(observation, state))
        memory = [outputs.pop(name).reshape(held.shape) for name, held in zip(self.next_memory, state, strict=True)]
        if self._copies > 1:
            if rows_in(observation) > 1:
                raise ValueError("a fixed batch holds one observation")
            outputs = {name: x[:1] if x.shape[:1] == (self._copies,) else x for name, x in outputs.items()}
        return outputs, memory


def _feeds(inputs: Sequence[Input], found: dict[str, Tensor], recipe: Recipe) -> dict[int, Feed]:
    """By the input's place. A leaf goes to the input that has its name, or else to the only one that has its size."""
    feeds: dict[int, Feed] = {}
    named = {path: _named(path, inputs, found) for path in found}
    for path in sorted(found, key=lambda path: named[path] is None):
        shape = tuple(found[path].shape[1:])
        free = [index for index in range(len(inputs)) if index not in feeds and named[path] in (None, index)]
        fitting = {index: feed for index in free if (feed := Feed.of(path, shape, inputs[index].shape))}
        rivals = [other for other in found if named[other] is None and found[other].shape == found[path].shape]
        in_order = all(part.isdigit() or not part for part in rivals)
        if fitting and named[path] is None and len(rivals) > 1 and not in_order:
            raise InputError(
                f"{' and '.join(rivals)} of the observation have one shape, and no input has their names "
                f"({', '.join(map(str, inputs))}); export it with the observation's keys as the names of its inputs"
            )
        if fitting:
            index = next((index for index in fitting if "obs" in inputs[index].name.lower() and not path), min(fitting))
            feeds[index] = fitting[index]
        elif named[path] is not None:
            raise _wrong_size(inputs, found, recipe)
    if not feeds:
        raise _wrong_size(inputs, found, recipe)
    return feeds


def _named(path: str, inputs: Sequence[Input], found: dict[str, Tensor]) -> int | None:
    """The input that is called by this path, perhaps after a prefix such as `obs_`."""

    def words(name: str) -> str:
        return "_" + re.sub(r"[\W_]+", "_", name.lower())

    if not path or path.isdigit():
        return None
    for index, given in enumerate(inputs):
        endings = [other for other in found if words(given.name).endswith(words(other))]
        if endings and max(endings, key=len) == path:
            return index
    return None


def _wrong_size(inputs: Sequence[Input], found: dict[str, Tensor], recipe: Recipe) -> InputError:
    shapes = ", ".join(f"{path}{path and ': '}{list(leaf.shape[1:])}" for path, leaf in found.items())
    remedy = "give the `env` that it was trained in, with any `wrappers` that stack or flatten observations"
    return misfit(recipe, f"it takes {', '.join(map(str, inputs))}, and an observation is {shapes}", remedy)


def _paired(memory: Sequence[Input], outputs: Outputs, stated: Sequence[str]) -> list[str]:
    """For each of these inputs, the output that holds its next value: by name, or else by order."""
    free = list(outputs)
    if "memory" in stated and len(stated) == len(outputs):
        free = [name for name, role in zip(outputs, stated, strict=True) if role == "memory"]

    def fitting(given: Input) -> list[str]:
        return [name for name in free if _squeezed(outputs[name].shape) == _squeezed(given.zeros().shape)]

    pairs: dict[int, str] = {}
    for index, given in enumerate(memory):
        same = [name for name in fitting(given) if _stem(name) == _stem(given.name)]
        if len(same) == 1:
            pairs[index] = free.pop(free.index(same[0]))
    for index, given in enumerate(memory):
        if index in pairs:
            continue
        waiting = [other for at, other in enumerate(memory) if at not in pairs and fitting(other) == fitting(given)]
        if len(fitting(given)) < len(waiting):
            raise InputError(
                f"its input {given} is no part of the observation, and no output ({shapes_of(outputs)}) gives its "
                "next value; give the `env` that it was trained in, or export it without that input"
            )
        if len(fitting(given)) > len(waiting):
            raise InputError(
                f"several outputs ({shapes_of(outputs)}) could be the next value of its input {given}; give `output` "
                "(--output) with a role for each in order, such as action,memory"
            )
        pairs[index] = free.pop(free.index(fitting(given)[0]))
    return [pairs[index] for index in range(len(memory))]


def _stem(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|\d+", name.lower()) if not re.fullmatch(_DIRECTIONS, word)]
