"""What the pool asks of workers, wherever they run, and what becomes of a step whose worker dies or hangs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

from feint.base.errors import StepError
from feint.runtime.worker import Status
from feint.suite.steps.base import Step, Stored
from feint.suite.steps.train import Train

T = TypeVar("T")
StatusListener: TypeAlias = Callable[[Status], None]
ATTEMPTS = 3
DIED = f"its worker died {ATTEMPTS} times; it may crash or run out of memory"


class WorkerLost(Exception):
    """Its step may succeed on another. The text says why it failed if that never happens."""


class Workers(Protocol):
    """`InProcess`, `LocalWorkers` or a `Cluster`. Each says how to attempt a step, and inherits the rest."""

    timeout: float | None = None
    """Seconds without a sign of life, after which a step fails."""

    @property
    def size(self) -> int:
        """How many steps run at once, as far as is known."""

    def describe(self) -> str: ...

    async def attempt(self, step: Step, on_status: StatusListener) -> Stored | StepError:
        """Wait for a free worker, and report from then on. Raises `WorkerLost`. To cancel it ends that worker."""

    def close(self) -> None: ...

    def start(self, planned: Iterable[Step] = ()) -> None:
        """Raises `InputError` if these steps can never run here."""
        return

    def serve(self, driver: Future[Any]) -> None:
        """Is lent the thread that called feint, until the driver ends."""
        return

    async def compute(self, step: Step, on_status: StatusListener) -> Stored:
        """Raises `StepError`."""
        for _ in range(ATTEMPTS):
            try:
                result = await self._attempt_with_timeout(step, on_status)
            except WorkerLost as lost:
                reason = str(lost)
                continue
            if isinstance(result, StepError):
                raise result
            return result
        raise StepError(reason)

    async def _attempt_with_timeout(self, step: Step, on_status: StatusListener) -> Stored | StepError:
        """The driver keeps the clock, since a worker that hangs inside a simulator may not even answer."""

        def heard(status: Status) -> None:
            if self.timeout and not deadline.expired():
                last_sign = asyncio.get_running_loop().time() - status.silence
                deadline.reschedule(max(deadline.when() or 0, last_sign + self.timeout))
            on_status(status)

        try:
            async with asyncio.timeout(None) as deadline:
                return await self.attempt(step, heard)
        except TimeoutError:
            if not deadline.expired():
                raise
        return StepError(
            f"it gave no sign of life for {self.timeout:g} s; look for an environment or a policy that hangs, "
            "or raise `timeout`"
        )


async def polling(result: Awaitable[T], poll: Callable[[], Awaitable[None]], seconds: float) -> T:
    """Wait for a result, and poll meanwhile. An error of either ends both."""

    async def keep_polling() -> NoReturn:
        while True:
            await asyncio.sleep(seconds)
            await poll()

    running, polls = asyncio.ensure_future(result), asyncio.ensure_future(keep_polling())
    try:
        await asyncio.wait([running, polls], return_when=asyncio.FIRST_COMPLETED)
        return running.result() if running.done() else polls.result()
    finally:
        running.cancel()
        polls.cancel()
        await asyncio.gather(running, polls, return_exceptions=True)


def take_idle(idle: list[Any], affinity: object) -> Any:
    """Remove the worker that has most lately run a step of this affinity, or else any step."""
    worker = next((each for each in reversed(idle) if each.affinity == affinity), idle[-1])
    idle.remove(worker)
    return worker


def trains_with_rllib(step: Step) -> bool:
    """RLlib keeps its config in Ray's object store, and so needs Ray even if it has no runners."""
    return isinstance(step, Train) and step.training.library == "ray"
