"""Cuts a cell's episodes into steps, so that a run with more episodes builds on the one with fewer."""

from collections.abc import Iterator, Set

from feint.suite.grid.cells import Cell
from feint.suite.steps.evaluate import Evaluate


def plays_alike_in_any_batch(cell: Cell) -> bool:
    """A network rounds differently in a batch of another size, and a result must not depend on what was run before.

    A choice among actions absorbs that rounding. A continuous action carries it into the simulator, and a search over
    thousands of pixels amplifies it. Code of the user's, and whatever drew a warning, may share one random stream
    among the rows.
    """
    discrete = "discrete_actions" in cell.victim.traits.offers
    searches_pixels = cell.victim.pixels and cell.attack.attack.passes > 0
    built_in = cell.attack.built_in and (cell.defense is None or cell.defense.built_in)
    warned = any(subject.traits.warnings for subject in cell.subjects)
    return discrete and built_in and not searches_pixels and not warned


def shards_of(
    step: Evaluate, seeds: range, batch: int, label: str, stored: Set[str] = frozenset()
) -> Iterator[Evaluate]:
    """Of `batch` episodes each. The first that is not among the `stored` keys is cut where stored ones end."""
    may_cut = step.divisible and bool(stored)
    for start in range(0, len(seeds), batch):
        shard = step.shard(seeds[start : start + batch], label)
        if may_cut and shard.key not in stored:
            pieces = list(_pieces(shard, stored))
            may_cut = pieces[-1].key in stored
            yield from pieces
        else:
            yield shard


def _pieces(shard: Evaluate, stored: Set[str]) -> Iterator[Evaluate]:
    left = shard.seeds
    while left:
        beginnings = (shard.shard(left[:count], shard.label) for count in range(len(left), 0, -1))
        piece = next((own for own in beginnings if own.key in stored), shard.shard(left, shard.label))
        yield piece
        left = left[len(piece.seeds) :]
