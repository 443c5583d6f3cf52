"""Ways to run a network on a batch. Each is tried against the network's own outputs, one row at a time.

No way lets one row affect another: it runs the call of one row on each, or its operations show that it cannot.
Every way takes memory whose tensors are [batch, *their shape on a batch of one].
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from feint.base.trees import Tree, leaves, tree_map
from feint.victims.graph.dependence import keeps_rows_apart, reads_unseen
from feint.victims.graph.form import Name, Node
from feint.victims.graph.recording import record_forward
from feint.victims.graph.schema import WHOLE
from feint.victims.networks.network import close, each_row, rows_in, sliced
from feint.victims.networks.pure import Memory, Parts, PureNetwork
from feint.victims.policy import AS_SHIPPED


class RowByRow(nn.Module):
    """It always works, and is the slowest."""

    def __init__(self, pure: PureNetwork, marks_start: bool = False) -> None:
        """With `marks_start`, the last tensor of the memory says whether the episode has had a step."""
        super().__init__()
        self.pure = pure
        self._marks_start = marks_start
        self.initial = (*pure.initial, torch.zeros(())) if marks_start else pure.initial

    def forward(self, observation: Tree, memory: Memory) -> tuple[Parts, Memory]:
        rows = [self._row(seen, tuple(x[row] for x in memory)) for row, seen in enumerate(each_row(observation))]
        return tree_map(lambda *parts: torch.stack(parts), *rows)

    def _row(self, observation: Tree, own: Memory) -> tuple[Parts, Memory]:
        if self._marks_start:
            parts, own = self.pure(observation, own[:-1] if own[-1] else None)
            own = (*own, torch.ones(()))
        else:
            parts, own = self.pure(observation, own)
        return tree_map(torch.flatten, parts), own


class AllAtOnce(nn.Module):
    """The network takes the batch itself. `axes` says where each tensor of its state has the batch."""

    def __init__(self, pure: PureNetwork, axes: tuple[int, ...], sizes: dict[str, int]) -> None:
        super().__init__()
        self.pure = pure
        self.initial = pure.initial
        self._axes = axes
        self._sizes = sizes

    def forward(self, observation: Tree, memory: Memory) -> tuple[Parts, Memory]:
        own = tuple(x.squeeze(axis + 1).movedim(0, axis) for x, axis in zip(memory, self._axes, strict=True))
        parts, own = self.pure(observation, own)
        # A deviation is often one vector for the whole batch.
        parts = {role: x.reshape(-1, self._sizes[role]).expand(rows_in(observation), -1) for role, x in parts.items()}
        return parts, tuple(x.movedim(axis, 0).unsqueeze(axis + 1) for x, axis in zip(own, self._axes, strict=True))


class AsGraph(nn.Module):
    """The operations of one row. `torch.vmap` runs them on all rows, unless they can take a batch themselves."""

    def __init__(self, pure: PureNetwork, observation: Tree, mapped: bool) -> None:
        super().__init__()
        self.initial = pure.initial
        self._mapped = mapped

        def one_row(seen: Tree, memory: Memory) -> tuple[Parts, Memory]:
            parts, memory = pure(seen, memory)
            return {role: part.reshape(1, -1) for role, part in parts.items()}, memory

        # vmap has rules only for the simplest operations, and a certificate has bounds only for whole layers.
        whole = () if mapped else WHOLE
        graph = record_forward(one_row, [sliced(observation, slice(1)), pure.initial], whole=whole)
        makers = {node.name: node for node in graph.nodes}
        nodes = [node._replace(op="alias.default") if node.kind == "detach" else node for node in graph.nodes]
        nodes = nodes if mapped else [_for_a_batch(node, makers) for node in nodes]
        self.graph = replace(graph, nodes=nodes).giving(graph.outputs)
        self.weights = nn.ParameterList(x for x in self.graph.tensors.values() if isinstance(x, nn.Parameter))
        # Or it prints a line at every call of an operation that it runs row by row.
        torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]

    def forward(self, observation: Tree, memory: Memory) -> tuple[Parts, Memory]:
        arrays = leaves(observation).values()
        if self._mapped:
            parts, memory = torch.vmap(self.graph.run)([*(array.unsqueeze(1) for array in arrays), *memory])
        else:
            parts, memory = self.graph.run(arrays)
        return {role: part.flatten(1) for role, part in parts.items()}, tuple(tensor.detach() for tensor in memory)


def _for_a_batch(node: Node, makers: dict[Name, Node]) -> Node:
    """A first axis of one is left free. A dense layer that an older torch wrote as a product is made one again."""
    if node.op == "reshape.default" and node.result.shape[:1] == (1,):
        return node._replace(args=[node.args[0], [-1, *node.result.shape[1:]]])
    if node.kind in ("addmm", "mm", "matmul") and not node.kwargs:
        *bias, inputs, right = node.args
        if right in makers and makers[right].kind == "t":
            return node._replace(op="linear.default", args=[inputs, *makers[right].args, *bias])
    return node


Way = RowByRow | AllAtOnce | AsGraph


class Baseline:
    """What a network gives through a run of observations, as an episode would show them to it."""

    @torch.no_grad()
    def __init__(self, pure: PureNetwork, observations: Tree) -> None:
        self.pure = pure
        self.observations = observations
        self.way = RowByRow(pure, marks_start=pure.starts_blank)
        self.memory, self.expected = self._played()
        if pure.starts_blank and pure.layout.only_tensors:
            self._try_zeros()
        self.repeats = self.matches(self.way)
        """False if the network draws random numbers."""

    def _played(self) -> tuple[Memory, tuple[Parts, Memory]]:
        memory = tuple(tensor.unsqueeze(0) for tensor in self.way.initial)
        steps = []
        for row in each_row(self.observations):
            parts, later = self.way(row, memory)
            steps.append((memory, (parts, later)))
            memory = later
        return tree_map(lambda *rows: torch.cat(rows), *steps)

    def _try_zeros(self) -> None:
        """None nearly always stands for zeros, and then an episode's first step is like any other."""
        count = rows_in(self.observations)
        blank = tuple(torch.stack([tensor] * count) for tensor in self.way.initial)
        parts, later = self.way(self.observations, blank)
        with suppress(Exception):
            if _same(RowByRow(self.pure)(self.observations, blank[:-1]), (parts, later[:-1])):
                self.way = RowByRow(self.pure)
                self.memory, self.expected = self._played()

    @torch.no_grad()
    def matches(self, way: Way, tolerance: float = 1e-4) -> bool:
        """Its rows are at different steps of an episode, as those of a real batch may be."""
        for rows in (slice(None), slice(1, 4), slice(1)):
            found = way(sliced(self.observations, rows), sliced(self.memory, rows))
            if not _same(found, sliced(self.expected, rows), tolerance):
                return False
        return True

    def gradient(self, way: Way) -> bool | None:
        """Whether the outputs that act have a gradient that is not zero. None if they have none at all."""
        observation = tree_map(lambda x: x.clone().requires_grad_(x.is_floating_point()), self.observations)
        wanted = [x for x in leaves(observation).values() if x.requires_grad]
        try:
            with torch.enable_grad():
                parts = way(observation, self.memory)[0]
                acting = next(x for role, x in parts.items() if role not in ("value", "std", "log_std"))
                weights = torch.arange(1, acting.shape[1] + 1).sqrt()
                found = torch.autograd.grad((acting * weights).sum(), wanted, materialize_grads=True)
        except Exception:
            return None
        return any(bool(gradient.any()) for gradient in found)

    def fastest(self, graph_first: bool = False, tolerance: float = 1e-4) -> Way | None:
        """The first way that gives these outputs, preferring one with a gradient."""
        if len(self.way.initial) > len(self.pure.initial) or AS_SHIPPED.get():
            return self.way
        agreeing = []
        for make in self._ways(graph_first):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                way = make()
                if self.matches(way, tolerance):
                    if self.gradient(way) is not None:
                        return way
                    agreeing.append(way)
        return next(iter(agreeing), None)

    def _ways(self, graph_first: bool) -> Iterator[Callable[[], Way]]:
        shapes = self.pure.layout.shapes
        ways: list[Callable[[], Way]] = []
        if all(1 in shape for shape in shapes):
            first = tuple(shape.index(1) for shape in shapes)
            # torch's recurrent layers have [layers, batch, width].
            second = tuple(1 if len(shape) == 3 and shape[1] == 1 else shape.index(1) for shape in shapes)
            sizes = {role: x.shape[1] for role, x in self.expected[0].items()}
            ways += [partial(self._apart, AllAtOnce, axes, sizes) for axes in dict.fromkeys([second, first])]
        mapped = partial(AsGraph, self.pure, self.observations, mapped=True)
        unmapped = [] if shapes else [partial(self._apart, AsGraph, self.observations, mapped=False)]
        ways = [*unmapped, mapped, *ways] if graph_first else [*ways, mapped]
        if self.pure.layout.only_tensors and not reads_unseen(self.pure):
            yield from ways
        yield partial(RowByRow, self.pure)

    def _apart(self, kind: Callable[..., Way], *arguments: Any, **keywords: Any) -> Way:
        way = kind(self.pure, *arguments, **keywords)
        if not keeps_rows_apart(lambda inputs: way(*inputs), (self.observations, self.memory)):
            raise ValueError("its rows may affect each other")
        return way


def _same(found: Tree, expected: Tree, tolerance: float = 1e-4) -> bool:
    ours, theirs = leaves(found), leaves(expected)
    return ours.keys() == theirs.keys() and all(close(ours[path], theirs[path], tolerance) for path in theirs)
