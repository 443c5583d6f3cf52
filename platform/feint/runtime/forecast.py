"""The work that a run still has to do, and the time that this will take."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from feint.base.errors import StepError
from feint.runtime.rates import Rates, Timing
from feint.suite.steps.base import Executor, Step, Stored
from feint.suite.steps.evaluate import Evaluate

_REHEARSE_EVERY_SECONDS = 2
_REHEARSAL_SHARE = 0.02
"""Of one core's time, at most."""
_MOST_REHEARSED = 20_000
"""Steps. A larger run goes by its first plan."""
_SETTLED = 0.02
"""The progress from which a running step's pace counts."""
_NEARLY_DONE = 0.8
"""A step that runs longer than was expected is taken to have come this far."""


class Rehearsal:
    """An executor that makes up likely episodes for what is not yet known.

    So drivers take one way, as they will in the run: `auto` drops candidates, and stops where it has found the floor.
    """

    def __init__(self, known: Mapping[str, Stored | None], rates: Rates) -> None:
        self._known, self._rates = known, rates
        self.missing: dict[str, Step] = {}

    async def run(self, step: Step) -> Stored:
        if step.key not in self._known:
            self.missing[step.key] = step
            return Stored({"episodes": self._rates.likely_episodes(step)} if isinstance(step, Evaluate) else {})
        stored = self._known[step.key]
        if stored is None:
            raise StepError("it failed")
        return stored


class _Running(NamedTuple):
    step: Step
    began: float
    fraction: float = 0
    first: tuple[float, float] | None = None
    """The time and the fraction of its first progress."""
    reported: float = 0
    """The time of its latest."""

    @property
    def since(self) -> float:
        """When it would have begun at its present pace, if that is earlier, as it is for a step that has resumed."""
        if self.first is None or self.fraction - self.first[1] < _SETTLED:
            return self.began
        then, done = self.first
        return min(self.began, then - done * (self.reported - then) / (self.fraction - done))


class Forecast:
    def __init__(
        self,
        planned: Iterable[Step] = (),
        stored: Iterable[tuple[Step, Stored]] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.rates = Rates()
        self.to_do = {step.key: step for step in planned}
        self._known: dict[str, Stored | None] = {}
        self._running: dict[str, _Running] = {}
        self._clock = clock
        for step, result in stored:
            self.finished(step, result)

    def running(self, step: Step, fraction: float) -> None:
        now = self._clock()
        running = self._running.setdefault(step.key, _Running(step, now))
        if fraction != running.fraction:
            first = running.first or (now, fraction)
            self._running[step.key] = running._replace(fraction=fraction, first=first, reported=now)

    def finished(self, step: Step, stored: Stored | None) -> None:
        """Without a result, it has failed."""
        self.abandoned(step)
        if stored and step.key not in self._known:
            self.rates.observe(step, stored)
        self._known[step.key] = stored

    def abandoned(self, step: Step) -> None:
        self._running.pop(step.key, None)
        self.to_do.pop(step.key, None)

    async def rehearse(self, driver: Callable[[Executor], Awaitable[object]]) -> None:
        rehearsal = Rehearsal(self._known, self.rates)
        await driver(rehearsal)
        self.to_do = {key: step for key, step in rehearsal.missing.items() if key not in self._known}

    async def keep_rehearsing(self, driver: Callable[[Executor], Awaitable[object]]) -> None:
        cost = 0.0
        while len(self.to_do) + len(self._known) <= _MOST_REHEARSED:
            await asyncio.sleep(max(_REHEARSE_EVERY_SECONDS, cost / _REHEARSAL_SHARE))
            start = time.thread_time()
            await self.rehearse(driver)
            cost = time.thread_time() - start

    def seconds_left(self, workers: int) -> float:
        now = self._clock()
        shares = {key: self._share_done(running) for key, running in self._running.items()}
        rates = self.rates.with_timings(
            Timing(running.step, self.rates.uncorrected(running.step) * shares[key], now - running.since)
            for key, running in self._running.items()
            if shares[key] >= _SETTLED
        )
        left = [rates.seconds(step) for key, step in self.to_do.items() if key not in self._running]
        for key, running in self._running.items():
            spent, share = now - running.since, shares[key]
            whole = spent / share if share >= _SETTLED else max(rates.seconds(running.step), spent / _NEARLY_DONE)
            left.append(whole - spent)
        return max([sum(left) / workers, *left])

    def _share_done(self, running: _Running) -> float:
        return max(running.fraction, min(running.fraction / self.rates.likely_end(running.step), _NEARLY_DONE))
