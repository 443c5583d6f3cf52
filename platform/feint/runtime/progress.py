"""Shows how far a run has come, and how long is left."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from typing import Self

from rich.console import Console

from feint.runtime.displays import display_on
from feint.runtime.forecast import Forecast
from feint.suite.steps.base import Curves, Step, Stored

_SHOWN = ("update", "action_loss", "attacked_return", "clean_return")
_SHOW_EVERY_SECONDS = 0.5
_SETTLING_SECONDS = 3
"""Before then, next to nothing has been measured."""
_DOUBLING_SECONDS, _DOUBLING_SHARE = 30, 0.2


class Countdown:
    """Follows an estimate, but takes half a minute to double or to halve, or a fifth of the time so far if less."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def seconds_left(self, spent: float, estimate: float) -> float:
        then, left = self._last or (spent, estimate)
        passed = spent - then
        doublings = passed / min(_DOUBLING_SECONDS, _DOUBLING_SHARE * spent)
        # After hours without news, the power would overflow.
        factor = 2 ** min(doublings, 100)
        left = min(max(estimate, (left - passed) / factor), max(left, 1) * factor)
        self._last = spent, left
        return left


class Progress:
    def __init__(self, forecast: Forecast, workers: Callable[[], int], console: Console, redraws: bool = True) -> None:
        self._forecast, self._workers = forecast, workers
        self._countdown = Countdown()
        self._count = 0
        self._running: dict[str, str] = {}
        self._console, self._redraws = console, redraws
        self._start = time.monotonic()
        self._next_shown = -math.inf

    def __enter__(self) -> Self:
        self._closing = ExitStack()
        self._display = self._closing.enter_context(display_on(self._console, self._redraws))
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def running(self, step: Step, fraction: float, curves: Curves | None = None) -> None:
        latest = {name: value for point in curves or () for name, value in point.items()}
        shown = [f"{name.replace('_', ' ')} {round(latest[name], 3):.12g}" for name in _SHOWN if name in latest]
        self._running[step.key] = f"{step.label} ({', '.join(shown)})" if shown else step.label
        self._forecast.running(step, fraction)
        self._show()

    def finished(self, step: Step, stored: Stored | None) -> None:
        """Without a result, it has failed."""
        self._running.pop(step.key, None)
        self._forecast.finished(step, stored)
        self._count += 1
        if stored is None:
            self._console.print(f"failed: {step.label}", markup=False)
        self._show()

    def reused(self, step: Step, stored: Stored) -> None:
        self._forecast.finished(step, stored)

    def abandoned(self, step: Step) -> None:
        self._running.pop(step.key, None)
        self._forecast.finished(step, None)

    def _headline(self) -> tuple[float, str]:
        spent = time.monotonic() - self._start
        if spent < _SETTLING_SECONDS:
            return 0, f"0%, {self._count} steps done, unknown time left"
        left = self._countdown.seconds_left(spent, self._forecast.seconds_left(self._workers()))
        share = spent / (spent + left)
        return share, f"{share:.0%}, {self._count} steps done, about {timedelta(seconds=math.ceil(left))} left"

    def _show(self) -> None:
        if time.monotonic() < self._next_shown or self._console.quiet:
            return
        share, headline = self._headline()
        self._display(share, f"{headline} | {', '.join(list(self._running.values())[:2])}")
        self._next_shown = time.monotonic() + _SHOW_EVERY_SECONDS


class TrialProgress(Progress):
    """A sweep's steps are not known beforehand, so it counts trials."""

    def __init__(self, trials: int, console: Console) -> None:
        super().__init__(Forecast(), lambda: 1, console)
        self._trials, self._ended = trials, set[int]()

    def trial_ended(self, number: int, line: str) -> None:
        if number not in self._ended:
            self._ended.add(number)
            self._console.print(line, markup=False, soft_wrap=True)

    def _headline(self) -> tuple[float, str]:
        return len(self._ended) / self._trials, f"{len(self._ended)} of {self._trials} trials, {self._count} steps done"
