"""Writes a record out as Python source, and runs that."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from feint.base.tracing.operators import in_numpy, in_torch
from feint.base.tracing.recording import Assignment, Record
from feint.base.trees import Tree, leaves, tree_map

_NAME = re.compile(r"\b(?:v\d+_\d+|input\d+)\b")
_SCALAR = re.compile(r"<(np\.\w+) (\S+)>")


class Program:
    """What does not depend on the inputs, such as a transposed weight, is computed once for each size of batch."""

    def __init__(self, record: Record) -> None:
        self._signature = [(value.shape[1:], torch.empty(0, dtype=value.dtype).numpy().dtype) for value in record.inputs]
        self.source = "\n".join(_source(record))
        scope = {"np": np, "torch": torch, "in_numpy": in_numpy, "in_torch": in_torch, **record.constants}
        scope |= {"inf": np.inf, "nan": np.nan}
        exec(compile(self.source, "<traced>", "exec"), scope)
        self._for_batch: Callable[[int], Callable[..., Tree]] = functools.lru_cache(4)(scope["for_batch"])

    def takes(self, arrays: Sequence[np.ndarray]) -> bool:
        return [(array.shape[1:], array.dtype) for array in arrays] == self._signature

    def __call__(self, arrays: Sequence[np.ndarray]) -> Tree:
        # torch is silent about infinities too.
        with np.errstate(all="ignore"):
            return self._for_batch(len(arrays[0]))(*arrays)


def _source(record: Record) -> Iterator[str]:
    varying = {value.name for value in record.inputs}
    once, each_call = [], []
    for assignment in _needed(record):
        if varying.isdisjoint(_NAME.findall(assignment.expression)):
            once.append(assignment)
        else:
            varying.update(assignment.names)
            each_call.append(assignment)
    # A result is a copy, so that no caller can write to an input or a constant.
    result = repr(tree_map(lambda value: replace(value, name=f"in_torch(np.array({value}))"), record.result))
    body = [f"    {_line(assignment)}" for assignment in once]
    body.append(f"    def run({', '.join(value.name for value in record.inputs)}):")
    body += [f"        {line}" for line in _with_names_reused(each_call, f"return {result}")]
    body.append("    return run")
    scalars: dict[str, str] = {}

    def scalar(found: re.Match[str]) -> str:
        """NumPy takes an array of no axes faster than a number."""
        return scalars.setdefault(f"np.array({found[2]}).astype({found[1]})", f"scalar{len(scalars)}")

    text = _SCALAR.sub(scalar, "\n".join(body))
    yield from (f"{name} = {expression}" for expression, name in scalars.items())
    yield "def for_batch(n):"
    yield text


def _needed(record: Record) -> list[Assignment]:
    """This leaves out a critic that nobody asked for, and every gradient of a weight."""
    wanted = {value.name for value in leaves(record.result).values()}
    needed = []
    for assignment in reversed(record.assignments):
        if not wanted.isdisjoint(assignment.names):
            wanted.update(_NAME.findall(assignment.expression))
            needed.append(assignment)
    return needed[::-1]


def _line(assignment: Assignment) -> str:
    return f"{', '.join(assignment.names)} = {assignment.expression}"


def _with_names_reused(assignments: list[Assignment], ending: str) -> Iterator[str]:
    """A value's name goes to a later one after its last use, which frees its memory while that is still in the cache."""
    lines = [*map(_line, assignments), ending]
    last_use = {name: index for index, line in enumerate(lines) for name in _NAME.findall(line)}
    slots: dict[str, str] = {}
    free: list[str] = []
    for index, line in enumerate(lines):
        for name in assignments[index].names if index < len(assignments) else ():
            slots[name] = free.pop() if free else f"slot{len(slots)}"
        yield _NAME.sub(lambda found: slots.get(found[0], found[0]), line)
        free += [slots[name] for name in dict.fromkeys(_NAME.findall(line)) if name in slots and last_use[name] == index]
