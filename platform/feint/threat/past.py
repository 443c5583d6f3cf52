"""In a stack or a history, a past reading stays as it was delivered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, replace
from feint.simulators.layout import Layout


class Copy(NamedTuple):
    """Numbers of one leaf take their values from those of another, or of itself. Both are flattened."""

    path: str
    places: Tensor
    source: str
    source_places: Tensor


class Past(NamedTuple):
    each_step: list[Copy]
    """From the observation that was delivered to the next."""
    at_first: list[Copy]
    """Within an episode's first observation, where a stack begins as copies of its first frame."""

    @classmethod
    def of(cls, layout: Layout, readings: np.ndarray) -> "Past | None":
        """`readings` flags the numbers that a channel changes. None if the observation keeps no copy of them."""
        lineage = layout.lineage
        kept = np.flatnonzero(lineage.with_copies(readings) & ~readings)
        if not len(kept):
            return None
        at_first = _copies(layout, kept, lineage.firsts(readings)[kept]) if lineage.repeats else []
        return cls(_copies(layout, kept, lineage.earlier[kept]), at_first)

    @classmethod
    def joined(cls, pasts: Sequence["Past"]) -> "Past | None":
        each_step = [copy for past in pasts for copy in past.each_step]
        return cls(each_step, [copy for past in pasts for copy in past.at_first]) if pasts else None

    def carry(self, delivered: Tree, fresh: Tree) -> Tree:
        return _copied(self.each_step, delivered, fresh)

    def repeat(self, delivered: Tree, opening: np.ndarray) -> Tree:
        """`opening` flags the rows that are at their first step."""
        if not self.at_first or not opening.any():
            return delivered
        return _copied(self.at_first, delivered, delivered, torch.tensor(opening).unsqueeze(1))


def _copies(layout: Layout, targets: np.ndarray, sources: np.ndarray) -> list[Copy]:
    found = []
    for path, places in layout.places.items():
        for source, source_places in layout.places.items():
            pairs = np.isin(targets, places) & np.isin(sources, source_places)
            if pairs.any():
                own, theirs = targets[pairs] - places[0], sources[pairs] - source_places[0]
                found.append(Copy(path, torch.tensor(own), source, torch.tensor(theirs)))
    return found


def _copied(copies: list[Copy], before: Tree, after: Tree, rows: Tensor | None = None) -> Tree:
    sources, changed = leaves(before), leaves(after)
    for path, places, source, source_places in copies:
        leaf = changed[path]
        flat = leaf.reshape(len(leaf), -1)
        values = sources[source].reshape(len(leaf), -1)[:, source_places].to(leaf.dtype)
        written = flat.index_copy(1, places, values)
        changed[path] = (written if rows is None else written.where(rows, flat)).view(leaf.shape)
    return replace(after, changed)
