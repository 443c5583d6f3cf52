"""Shows how far a run has come, and how long is left."""

import math
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console

from feint.runtime.displays import display_on
from feint.suite.steps.base import Curves, Step

_SHOWN = ("update", "action_loss", "attacked_return", "clean_return")


class Progress:
    """Work is weighed by each step's estimate. The time left scales the remaining work by the pace so far."""

    def __init__(self, planned: Iterable[Step], console: Console, redraws: bool = True) -> None:
        self._planned = sum(step.estimate()[0] for step in planned)
        self._asked = self._done = 0.0
        self._count = 0
        self._running: dict[str, tuple[Step, float, str]] = {}
        self._console, self._redraws = console, redraws
        self._start = time.monotonic()
        self._shown = -math.inf

    def __enter__(self) -> Self:
        self._display = display_on(self._console, self._redraws)
        return self

    def __exit__(self, *_: object) -> None:
        self._display.close()

    def asked(self, step: Step) -> None:
        self._asked += step.estimate()[0]

    def running(self, step: Step, fraction: float, curves: Curves | None = None) -> None:
        latest = {name: value for point in curves or () for name, value in point.items()}
        shown = [f"{name.replace('_', ' ')} {round(latest[name], 3):.12g}" for name in _SHOWN if name in latest]
        self._running[step.key] = (step, fraction, f"{step.label} ({', '.join(shown)})" if shown else step.label)
        self._show()

    def finished(self, step: Step, failed: bool) -> None:
        self._running.pop(step.key, None)
        self._done += step.estimate()[0]
        self._count += 1
        if failed:
            self._console.print(f"failed: {step.label}", markup=False)
        self._show()

    def abandoned(self, step: Step) -> None:
        self._running.pop(step.key, None)

    def _headline(self) -> tuple[float, str]:
        now = time.monotonic()
        done = self._done + sum(step.estimate()[0] * fraction for step, fraction, _ in self._running.values())
        share = min(done / max(self._planned, self._asked), 1)
        left = (
            f"about {timedelta(seconds=round((now - self._start) * (1 - share) / share))}" if share else "unknown time"
        )
        return share, f"{share:.0%}, {self._count} steps done, {left} left"

    def _show(self) -> None:
        """At most five times a second, since it sums over every running step."""
        if time.monotonic() - self._shown < 0.2:
            return
        self._shown = time.monotonic()
        share, headline = self._headline()
        labels = ", ".join(label for *_, label in list(self._running.values())[:2])
        self._display.show(share, f"{headline} | {labels}")


class TrialProgress(Progress):
    """A sweep's steps are not known beforehand, so it counts trials."""

    def __init__(self, trials: int, console: Console) -> None:
        super().__init__((), console)
        self._trials, self._ended = trials, set[int]()

    def trial_ended(self, number: int, line: str) -> None:
        if number not in self._ended:
            self._ended.add(number)
            self._console.print(line, markup=False, soft_wrap=True)

    def _headline(self) -> tuple[float, str]:
        return len(self._ended) / self._trials, f"{len(self._ended)} of {self._trials} trials, {self._count} steps done"
