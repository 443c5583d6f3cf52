"""What becomes of a step whose worker dies or hangs, wherever that worker runs."""

import time
from collections.abc import Awaitable, Callable

from feint.base.errors import StepError
from feint.runtime.worker import Status
from feint.suite.steps.base import Stored

ATTEMPTS = 3
DIED = f"its worker died {ATTEMPTS} times; it may crash or run out of memory"


class WorkerLost(Exception):
    """Its step may succeed on another. The text says why it failed if that never happens."""


async def with_retries(attempt: Callable[[], Awaitable[Stored]]) -> Stored:
    for _ in range(ATTEMPTS):
        try:
            return await attempt()
        except WorkerLost as lost:
            reason = str(lost)
    raise StepError(reason)


class Watchdog:
    """The driver keeps the clock, since a worker that hangs inside a simulator may not even answer."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._alive = time.monotonic()

    def heard(self, status: Status) -> None:
        self._alive = max(self._alive, time.monotonic() - status.silence)

    def check(self) -> None:
        if time.monotonic() - self._alive > self._timeout:
            raise StepError(
                f"it gave no sign of life for {self._timeout:g} s; look for an environment or a policy "
                "that hangs, or raise `timeout`"
            )
