"""A risk as a run stores it."""

import math
from dataclasses import dataclass, field
from typing import Literal

_HOUR = 3600


@dataclass(frozen=True, kw_only=True)
class Risk:
    probability: float
    """That one episode fails. If no failure was seen it is the upper bound, so it is never 0."""
    low: float
    high: float
    """The ends of its 95% interval."""
    failure: str
    """What counts as one, in words that follow "an episode fails if"."""
    below: float | None = None
    """The bar on its row's metric, where one was stated. A requirement is judged only by a risk that has its own."""
    method: Literal["plain sampling", "splitting"]
    failures: int
    """Those that the estimate rests on. Copies of one episode each count."""
    episodes: int
    """The independent starts that it rests on."""
    steps: int
    """All that were simulated for it, with the learning."""
    episode_seconds: float | None
    """The mean simulated time of an episode, where the length of a step is known."""
    is_precise: bool
    """Whether it reached the precision that was asked for, before its budget ran out."""
    causes: list[str] = field(default_factory=list)
    """What the failures have in common, the clearest first."""
    notes: list[str] = field(default_factory=list)
    """Why the interval is as wide as it is, where there is a reason beside the budget."""

    def per_hour(self, probability: float) -> float:
        """Failures in an hour of episodes played end to end, at this chance for each. NaN if that is unknown."""
        return probability * _HOUR / self.episode_seconds if self.episode_seconds else math.nan
