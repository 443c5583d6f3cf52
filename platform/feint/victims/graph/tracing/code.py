"""Straight-line Python over NumPy arrays, in which each name is assigned once."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree
from feint.victims.graph.form import Graph, Name, Node

Compiled: TypeAlias = Callable[[Sequence[np.ndarray]], Tree]
_NAME = re.compile(r"\b(?:v\d+|input\d+|constant\d+)\b")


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


class Code:
    """What does not depend on the inputs, such as a transposed weight, is computed once for each size of batch."""

    def __init__(self, inputs: int) -> None:
        self.inputs = [f"input{index}" for index in range(inputs)]
        self._varying = set(self.inputs)
        self._constants: dict[int, tuple[str, Any]] = {}
        self._nodes: dict[str, Node] = {}
        """Each has an expression as its `op`, and the names in that as its `args`."""

    def assigned(self, expression: str) -> str:
        """The name of its value. An expression that has been met before is not computed again."""
        if _NAME.fullmatch(expression):
            return expression
        if expression not in self._nodes:
            node = self._nodes[expression] = _node(f"v{len(self._nodes)}", expression)
            if not self._varying.isdisjoint(node.args):
                self._varying.add(node.name)
        return self._nodes[expression].name

    def constant(self, held: Any, changes: bool = False) -> str:
        """The name of an object that an expression needs. An array that `changes` in place is read at each call."""
        name = self._constants.setdefault(id(held), (f"constant{len(self._constants)}", held))[0]
        if changes:
            self._varying.add(name)
        return name

    def varies(self, name: str) -> bool:
        return name in self._varying

    def compiled(self, result: Tree, rows: int | None = None) -> Compiled:
        """`result` has a `Value` at each leaf, and the function gives a new tensor in its place.

        The size of the batch is that of the first input, unless `rows` are given.
        """
        source = "\n".join(self._source(result))
        scope: dict[str, Any] = {"np": np, "inf": np.inf, "nan": np.nan, "in_numpy": in_numpy, "in_torch": in_torch}
        scope |= {"torch": torch, **dict(self._constants.values())}
        exec(compile(source, "<traced>", "exec"), scope)
        for_batch = functools.lru_cache(2)(scope["for_batch"])

        # torch is silent about infinities too.
        @np.errstate(all="ignore")
        def run(arrays: Sequence[np.ndarray]) -> Tree:
            return for_batch(rows or len(arrays[0]))(*arrays)

        return run

    def _source(self, result: Tree) -> Iterator[str]:
        returned = _node("result", self._copied(result))
        # This leaves out a value of which only the shape is used, as that of a loss is.
        needed = Graph([], {}, list(self._nodes.values()), None).giving(returned.args).nodes
        yield "def for_batch(n):"
        yield from (f"    {node.name} = {node.op}" for node in needed if not self.varies(node.name))
        yield f"    def run({', '.join(self.inputs)}):"
        each_call = [node for node in needed if self.varies(node.name)]
        for line in _with_names_reused([*each_call, returned]):
            yield f"        {line}"
        yield "        return result"
        yield "    return run"

    def _copied(self, tree: Tree) -> str:
        if isinstance(tree, Value):
            return f"in_torch(np.array({tree}, order='C'))"
        if isinstance(tree, dict):
            return "{" + "".join(f"{key!r}: {self._copied(part)}, " for key, part in tree.items()) + "}"
        if isinstance(tree, tuple):
            kind = self.constant(type(tree)) if hasattr(tree, "_fields") else ""
            return f"{kind}({''.join(f'{self._copied(part)}, ' for part in tree)})"
        return repr(tree)


def _node(name: str, expression: str) -> Node:
    return Node(Name(name), expression, list(map(Name, _NAME.findall(expression))), {})


def _with_names_reused(nodes: list[Node]) -> Iterator[str]:
    """After a value's last use its name goes to a later one, which frees its memory."""
    last_use = {name: node for node in nodes for name in node.args}
    slots: dict[str, str] = {}
    free: list[str] = []
    for node in nodes:
        free += [slots[name] for name in dict.fromkeys(node.args) if name in slots and last_use[name] is node]
        slots[node.name] = free.pop() if free else f"slot{len(slots)}"
        yield _NAME.sub(lambda found: slots.get(found[0], found[0]), f"{node.name} = {node.op}")
