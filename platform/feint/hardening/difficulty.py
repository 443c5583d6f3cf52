"""How much of the threat each kind of training episode meets, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from feint.rollout.arena import Arena

_MARGIN = 3
"""Errors may grow to this multiple of the threat's, since an audit searches for longer than a round can."""
_FAILING_BELOW, _FAILING_ABOVE = 0.85, 0.3
"""Of the episodes that would not have failed without a threat: at multiples below 1, and at the others."""
_WITHSTOOD = 0.25
"""The worth of a kind under which the policy holds with the whole margin."""
_STEP, _LEAST = 0.1, 0.05
_FORGETTING = 0.1
_SHORTEST = 100


class Difficulty:
    """A policy learns little where it nearly always fails, or never. So each kind has a multiple of the threat,
    which falls after a failure and rises after any other episode. All stay at 1 until something fails."""

    def __init__(
        self, multiples: Sequence[float], fails_unattacked: float = 0, has_seen_a_failure: bool = False
    ) -> None:
        self.multiples = list(multiples)
        self.has_margin = True
        self._fails_unattacked, self._has_seen_a_failure = fails_unattacked, has_seen_a_failure

    @property
    def state(self) -> tuple[list[float], float, bool]:
        """The arguments that make it again."""
        return self.multiples, self._fails_unattacked, self._has_seen_a_failure

    @property
    def worth(self) -> list[float]:
        """Of each kind's episodes."""
        return [_WITHSTOOD if multiple == _MARGIN else 1 for multiple in self.multiples]

    def note_unattacked(self, failed: bool) -> None:
        """The policy's own exploration may make it fail."""
        self._fails_unattacked += _FORGETTING * (failed - self._fails_unattacked)

    def note(self, kind: int, failed: bool) -> None:
        self._has_seen_a_failure |= failed
        share = _FAILING_BELOW if self.multiples[kind] < 1 else _FAILING_ABOVE
        wanted = self._fails_unattacked + share * (1 - self._fails_unattacked)
        multiple = self.multiples[kind] * math.exp(_STEP * (wanted - failed))
        most = _MARGIN if self.has_margin and self._has_seen_a_failure else 1
        self.multiples[kind] = min(max(multiple, _LEAST), most)


def time_limit(longest: int, rng: np.random.Generator) -> int:
    """Log-uniform. In whole episodes the first steps are too rare to be learned, though an attack may need no others.
    In short ones alone, a policy learns to rush into a later fall."""
    return round(longest * min(_SHORTEST / longest, 1) ** rng.random())


def widened(arena: Arena) -> tuple[Arena, Tensor]:
    """With room for the margin. For each number of a proposal: the multiple of the threat that its limit is there.

    That is 0 for an opponent's move, which cannot be made milder.
    """
    wider = replace(arena, threat=arena.threat.with_errors_times(_MARGIN, not isinstance(arena.spaces[1], Box)))
    reach = (wider.eps * wider.surface.scale / (arena.eps * arena.surface.scale)).nan_to_num(1).float()
    reach[arena.channel.opposing or slice(0)] = 0
    return wider, reach
