"""How long steps take, from their own rough estimates, corrected by the steps like them that were measured."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from feint.suite.drivers.evaluator import Episodes
from feint.suite.steps.base import Step, Stored
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.train import Train

_SHARDS_KEPT = 16
_USUAL_LONGEST = 2000
"""Steps in an episode, until one has been seen, of a game whose limit is far off."""
_USUAL_TRAINING_SHARE = 0.3
"""Of its steps, after which a training reaches its `stop_return`, until one has."""
_TRUST = (5.0, 1.0, 0.2, 0.1)
"""For each of `_kinds`: how many estimated seconds must be measured to count as much as the broader kind's rate."""


class Timing(NamedTuple):
    step: Step
    estimated: float
    measured: float


class Rates:
    def __init__(self) -> None:
        self._sums: dict[Hashable, tuple[float, float]] = {}
        self._shards: dict[Hashable, deque[Episodes]] = defaultdict(lambda: deque(maxlen=_SHARDS_KEPT))
        self._training_shares: list[float] = []

    def observe(self, step: Step, stored: Stored) -> None:
        """A step that an older feint stored has no time, but still tells how long episodes last."""
        estimated = step.estimate()[0]
        if isinstance(step, Evaluate) and (episodes := stored.result.get("episodes")):
            estimated = step.seconds([episode["length"] for episode in episodes])
            for situation in _situations(step):
                self._shards[situation].append(episodes)
        elif isinstance(step, Train) and step.training.stop_return is not None:
            self._training_shares.append(min(stored.result["steps"] / step.training.steps, 1))
            estimated = step.seconds(self._training_shares[-1])
        if stored.seconds is not None:
            self.add(Timing(step, estimated, stored.seconds))

    def add(self, timing: Timing) -> None:
        for kind in _kinds(timing.step):
            estimated, measured = self._sums.get(kind, (0, 0))
            self._sums[kind] = estimated + timing.estimated, measured + timing.measured

    def with_timings(self, timings: Iterable[Timing]) -> "Rates":
        """A copy that also counts these, as of steps that are still running."""
        copy = Rates()
        vars(copy).update(vars(self), _sums=dict(self._sums))
        for timing in timings:
            copy.add(timing)
        return copy

    def seconds(self, step: Step) -> float:
        rate = 1.0
        for kind, trust in zip(_kinds(step), _TRUST, strict=True):
            estimated, measured = self._sums.get(kind, (0, 0))
            rate = (measured + trust * rate) / (estimated + trust)
        return rate * self.uncorrected(step)

    def uncorrected(self, step: Step) -> float:
        """Its own estimate, for the length that its episodes or its training will probably have."""
        if isinstance(step, Evaluate):
            return fmean(step.seconds(_lengths(shard, step)) for shard in self._like(step))
        return step.seconds(self.likely_end(step)) if isinstance(step, Train) else step.estimate()[0]

    def likely_end(self, step: Step) -> float:
        """A step reports its progress as a share of the most that it might do. This is where it will probably stop."""
        if isinstance(step, Evaluate):
            return fmean(fmean(_lengths(shard, step)) for shard in self._like(step)) / step.longest
        if isinstance(step, Train) and step.training.stop_return is not None:
            return fmean(self._training_shares or [_USUAL_TRAINING_SHARE])
        return 1.0

    def likely_episodes(self, step: Evaluate) -> Episodes:
        """Stand-ins for its rows: those of the middling shard among the ones most like it."""
        shards = sorted(self._like(step), key=lambda shard: fmean(episode["length"] for episode in shard))
        rows = _cycled(shards[len(shards) // 2], len(step.seeds))
        return [row | {"seed": seed} for row, seed in zip(rows, step.seeds, strict=True)]

    def _like(self, step: Evaluate) -> Sequence[Episodes]:
        for situation in reversed(_situations(step)):
            if situation in self._shards:
                return self._shards[situation]
        return [[{"length": min(step.longest, _USUAL_LONGEST), "return": 0.0, "flip_rate": 1.0}]]


def _kinds(step: Step) -> tuple[Hashable, ...]:
    """From the broadest to the narrowest."""
    method = type(step.training) if isinstance(step, Train) else step.group
    return (), (step.kind, step.on_pixels), (method, step.on_pixels), (step.group, step.affinity)


def _situations(step: Evaluate) -> list[Hashable]:
    """What its episodes depend on, from the broadest to the narrowest."""
    threat = step.threat and (step.threat.norm, step.threat.eps, step.threat.access)
    play = step.action_mode if step.action_mode in ("random", "worst") else None
    parts = (step.recipe.name, play, threat is None, step.attack.label, threat, step.victim.digest)
    return [parts[:count] for count in range(2, len(parts) + 1)]


def _lengths(shard: Episodes, step: Evaluate) -> list[int]:
    return [min(episode["length"], step.longest) for episode in _cycled(shard, len(step.seeds))]


def _cycled(episodes: Episodes, count: int) -> list[dict[str, Any]]:
    return [episodes[index % len(episodes)] for index in range(count)]
