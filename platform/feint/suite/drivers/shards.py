"""Cuts a cell's episodes into steps, so that a run with more episodes builds on the one with fewer."""

import math
from collections.abc import Iterator, Set

from feint.base.seeds import Split
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject
from feint.suite.schema.keys import Suite
from feint.suite.steps.evaluate import Evaluate

_HALVED_IF_COSTLY, _HALVED_IF_SEARCHED_ON_A_TWIN = 4, 32
_CHEAP_BATCH = 144
"""On vectors much of a step's cost is the same for any number of episodes."""
_BATCHED = 2048
_BATCHES, _FEWEST_ROWS = 4, 5
"""Where a whole batch has one seed, only several batches can show what its episodes share."""


def plays_alike_in_any_batch(cell: Cell) -> bool:
    """A network rounds differently in a batch of another size, and a result must not depend on what was run before.

    A choice among actions absorbs that rounding. A continuous action carries it into the simulator, and a search over
    thousands of pixels or over copies amplifies it. Code of the user's, and whatever drew a warning, may share one
    random stream among the rows.
    """
    attack = cell.attack.attack
    searches = (cell.victim.pixels and attack.passes > 0) or "simulator" in attack.requires_at_test
    built_in = cell.attack.built_in and (cell.defense is None or cell.defense.built_in)
    warned = any(subject.traits.warnings for subject in cell.subjects)
    return cell.victim.discrete and cell.victim.batching.seeds_each_row and built_in and not searches and not warned


def fewest_to_halve(suite: Suite, cell: Cell) -> int | None:
    """The size from which a shard is worth two workers: its episodes cost so much that two halves take little longer.

    It depends on the cell alone, and never on the workers that there are. At ε = 0 it is that of the clean cell, whose
    episodes must come out.
    """
    batching, threat = cell.victim.batching, cell.threat
    if "batch" in suite.model_fields_set or not batching.seeds_each_row:
        return None
    if "simulator" in cell.attack.attack.requires_at_test and threat and threat.eps > 0:
        on_a_twin = batching.has_twin and not threat.traits.changes_environments
        return _HALVED_IF_SEARCHED_ON_A_TWIN if on_a_twin else _HALVED_IF_COSTLY
    if cell.victim.pixels:
        return _HALVED_IF_COSTLY
    return None if cell.victim.discrete or batching.has_twin else 16


def batch_of(suite: Suite, victim: Subject | Evaluate, halved_from: int | None) -> int:
    """The episodes in a shard, before it is halved. Where a batch has one seed, it is the same in every cell."""
    batching = victim.batching
    batch = suite.batch
    if "batch" not in suite.model_fields_set:
        if not victim.pixels and halved_from not in (_HALVED_IF_COSTLY, _HALVED_IF_SEARCHED_ON_A_TWIN):
            batch = _BATCHED if batching.is_batched else _CHEAP_BATCH
        if not batching.seeds_each_row:
            batch = min(batch, max(math.ceil(suite.episodes / _BATCHES), _FEWEST_ROWS))
    return min(batch, batching.size or batch)


def shards_of(
    step: Evaluate, seeds: range, batch: int, label: str, stored: Set[str] = frozenset()
) -> Iterator[Evaluate]:
    """Of `batch` episodes each, or half. The first that is not among the `stored` keys is cut where stored ones end."""
    may_cut = step.divisible and bool(stored)
    for start in range(0, len(seeds), batch):
        shard = step.shard(seeds[start : start + batch], label)
        halves = [
            shard if half == shard.seeds else shard.shard(half, label)
            for half in _halves(shard.seeds, step.halved_from)
        ]
        if stored and all(half.key in stored for half in halves):
            yield from halves
        elif stored and shard.key in stored:
            yield shard
        elif may_cut and not any(half.key in stored for half in halves):
            *pieces, last = _pieces(shard, stored)
            may_cut = last.key in stored
            yield from (*pieces, last) if pieces else halves
        else:
            yield from halves


def batches_of(seeds: range, suite: Suite, cell: Cell) -> Iterator[range]:
    """The seeds of a cell's shards, where nothing is stored."""
    halved_from = fewest_to_halve(suite, cell)
    batch = batch_of(suite, cell.victim, halved_from)
    for start in range(0, len(seeds), batch):
        yield from _halves(seeds[start : start + batch], halved_from)


def _halves(seeds: range, fewest: int | None) -> list[range]:
    """Or all of them. On selection seeds the other candidates and trials keep the workers busy."""
    if fewest is None or len(seeds) < fewest or seeds.start >= Split.SELECT:
        return [seeds]
    middle = math.ceil(len(seeds) / 2)
    return [seeds[:middle], seeds[middle:]]


def _pieces(shard: Evaluate, stored: Set[str]) -> Iterator[Evaluate]:
    left = shard.seeds
    while left:
        beginnings = (shard.shard(left[:count], shard.label) for count in range(len(left), 0, -1))
        piece = next((own for own in beginnings if own.key in stored), shard.shard(left, shard.label))
        yield piece
        left = left[len(piece.seeds) :]
