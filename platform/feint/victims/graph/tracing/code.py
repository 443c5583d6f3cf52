"""Straight-line Python over NumPy arrays, in which each name is assigned once."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, tree_map

Compiled: TypeAlias = Callable[[Sequence[np.ndarray]], Tree]
_NAME = re.compile(r"\b(?:v\d+_\d+|input\d+|constant\d+)\b")


@dataclass(frozen=True)
class Value:
    """An array in the code. It prints as its name."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __repr__(self) -> str:
        return self.name


def in_torch(array: Any) -> Tensor:
    return torch.from_numpy(np.asarray(array))


def in_numpy(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result.numpy()
    return [None if part is None else part.numpy() for part in result]


class _Assignment(NamedTuple):
    names: tuple[str, ...]
    expression: str
    reads: list[str]


class Code:
    """What does not depend on the inputs, such as a transposed weight, is computed once for each size of batch."""

    def __init__(self, inputs: int) -> None:
        self.inputs = [f"input{index}" for index in range(inputs)]
        self._varying = set(self.inputs)
        self._constants: dict[int, tuple[str, Any]] = {}
        self._assignments: dict[str, _Assignment] = {}

    def assign(self, expression: str, count: int) -> tuple[str, ...]:
        """The names of its `count` values. An expression that has been met before is not computed again."""
        if _NAME.fullmatch(expression):
            return (expression,)
        if expression not in self._assignments:
            names = tuple(f"v{len(self._assignments)}_{index}" for index in range(count))
            reads = _NAME.findall(expression)
            self._assignments[expression] = _Assignment(names, expression, reads)
            if not self._varying.isdisjoint(reads):
                self._varying.update(names)
        return self._assignments[expression].names

    def assigned(self, expression: str) -> str:
        return self.assign(expression, 1)[0]

    def constant(self, held: Any) -> str:
        """The name of an object that an expression needs."""
        return self._constants.setdefault(id(held), (f"constant{len(self._constants)}", held))[0]

    def varies(self, name: str) -> bool:
        return name in self._varying

    def compiled(self, result: Tree) -> Compiled:
        """`result` has a `Value` at each leaf, and the function gives a new tensor in its place."""
        scope: dict[str, Any] = {"np": np, "inf": np.inf, "nan": np.nan, "in_numpy": in_numpy, "in_torch": in_torch}
        scope |= {"torch": torch, **dict(self._constants.values())}
        exec(compile("\n".join(self._source(result)), "<traced>", "exec"), scope)
        for_batch = functools.lru_cache(2)(scope["for_batch"])

        # torch is silent about infinities too.
        @np.errstate(all="ignore")
        def run(arrays: Sequence[np.ndarray]) -> Tree:
            return for_batch(len(arrays[0]))(*arrays)

        return run

    def _source(self, result: Tree) -> Iterator[str]:
        wanted = [value.name for value in leaves(result).values()]
        needed = self._needed(wanted)
        copies = tree_map(lambda value: replace(value, name=f"in_torch(np.array({value}))"), result)
        yield "def for_batch(n):"
        for names, expression, _ in needed:
            if not self.varies(names[0]):
                yield f"    {', '.join(names)} = {expression}"
        yield f"    def run({', '.join(self.inputs)}):"
        each_call = [assignment for assignment in needed if self.varies(assignment.names[0])]
        for line in _with_names_reused([*each_call, _Assignment((), repr(copies), wanted)]):
            yield f"        {line}"
        yield "    return run"

    def _needed(self, results: list[str]) -> list[_Assignment]:
        """This leaves out a value of which only the shape is used, as that of a loss is."""
        wanted = set(results)
        needed = []
        for assignment in reversed(self._assignments.values()):
            if not wanted.isdisjoint(assignment.names):
                wanted.update(assignment.reads)
                needed.append(assignment)
        return needed[::-1]


def _with_names_reused(assignments: list[_Assignment]) -> Iterator[str]:
    """After a value's last use its name goes to a later one, which frees its memory. The last one is returned."""
    last_use = {name: index for index, assignment in enumerate(assignments) for name in assignment.reads}
    slots: dict[str, str] = {}
    free: list[str] = []
    for index, (names, expression, reads) in enumerate(assignments):
        free += [slots[name] for name in dict.fromkeys(reads) if name in slots and last_use[name] == index]
        for name in names:
            slots[name] = free.pop() if free else f"slot{len(slots)}"
        line = f"{', '.join(names)} = {expression}" if names else f"return {expression}"
        yield _NAME.sub(lambda found: slots.get(found[0], found[0]), line)
