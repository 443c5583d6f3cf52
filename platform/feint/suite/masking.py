"""Signs that a policy's gradients mislead, from what attacks did to it."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

FLAT_SHARE = 0.05
OUTDONE = "queries alone move the action further than gradients do, so the gradients are masked"


def per_step(episodes: Sequence[Mapping[str, Any]], name: str) -> float:
    return fmean([episode.get(name, 0) for episode in episodes], [episode["length"] for episode in episodes])


def outdone(pgd: Sequence[Mapping[str, Any]], square: Sequence[Mapping[str, Any]]) -> bool:
    """Both climb the same objective. Where gradients are honest, `pgd` gets at least about as far."""
    flips, shifts = ([per_step(episodes, name) for episodes in (pgd, square)] for name in ("flip_rate", "action_shift"))
    return flips[1] > 1.5 * flips[0] + 0.05 or shifts[1] > 1.5 * shifts[0]
