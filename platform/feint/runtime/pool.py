"""The executors that drivers share: one that computes each key once, and one that only takes notes."""

import asyncio
import functools
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from feint.base.errors import StepError
from feint.runtime.progress import Progress
from feint.runtime.store import Store
from feint.runtime.worker import Status
from feint.runtime.workers import Workers
from feint.suite.steps.base import Curves, Damaged, Step, Stored

T = TypeVar("T")
_LOG = logging.getLogger(__name__)
CurveListener: TypeAlias = Callable[[str, str, Curves], None]
"""Is told the key, the label and the curves so far of each running step that logs any."""


class DryRun:
    """Computes nothing. A step that is not stored gets an empty result."""

    def __init__(self, store: Store, fresh: bool = False, stale: bool = False) -> None:
        """If `fresh`, it takes no step to be stored. If `stale`, also one that read a file which has changed since."""
        self._get = store.latest if stale else store.get
        self._store, self._keys = store, (lambda _: ()) if fresh else functools.cache(store.keys)
        self._steps: dict[str, Step] = {}
        self._found: dict[str, Stored] = {}

    @property
    def stored(self) -> dict[str, Step]:
        return {key: step for key, step in self._steps.items() if key in self._found}

    @property
    def results(self) -> list[tuple[Step, Stored]]:
        return [(self._steps[key], stored) for key, stored in self._found.items()]

    @property
    def missing(self) -> dict[str, Step]:
        return {key: step for key, step in self._steps.items() if key not in self._found}

    async def run(self, step: Step) -> Stored:
        self._steps.setdefault(step.key, step)
        listed = step.key in self._keys(step.kind)
        if listed and step.key not in self._found and (found := await _look_up(self._store, self._get, step)):
            self._found[step.key] = found
        return self._found.get(step.key) or Stored({})


async def _look_up(store: Store, get: Callable[[Step], Stored | None], step: Step) -> Stored | None:
    return get(step) if store.on_disk else await asyncio.to_thread(get, step)


class Pool:
    def __init__(
        self,
        store: Store,
        workers: Workers,
        progress: Progress,
        watch: CurveListener = lambda *_: None,
        fresh: bool = False,
    ) -> None:
        """If `fresh`, it discards what is stored of each step that it is asked for."""
        self._fresh = fresh
        self._renewed: set[str] = set()
        self._store, self._workers, self._progress, self._watch = store, workers, progress, watch
        self._tasks: dict[str, asyncio.Task[Stored]] = {}
        self._waiting = Counter[str]()
        self.computed = self.reused = 0
        self.obtained: list[Step] = []

    async def run(self, step: Step) -> Stored:
        """A step is abandoned only when every driver that asked for it has been cancelled."""
        if step.key not in self._tasks:
            self._tasks[step.key] = asyncio.ensure_future(self._obtain(step))
        task = self._tasks[step.key]
        self._waiting[step.key] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiting[step.key] -= 1
            if not self._waiting[step.key] and task.cancel():
                del self._tasks[step.key]
                self._progress.abandoned(step)

    def tally(self) -> str:
        return f"{self.computed} steps computed, {self.reused} reused from the store."

    async def _obtain(self, step: Step) -> Stored:
        if self._fresh and step.key not in self._renewed:
            self._renewed.add(step.key)
            await asyncio.to_thread(self._store.discard, step)
        if stored := await _look_up(self._store, self._store.get, step):
            self.reused += 1
            self.obtained.append(step)
            self._progress.reused(step, stored)
            return stored
        try:
            stored = await self._workers.compute(step, lambda status: self._running(step, status))
        except Damaged as error:
            self._progress.abandoned(step)
            for key in error.keys:
                if key in self._tasks and self._tasks[key].done():
                    del self._tasks[key]
            del self._tasks[step.key]
            raise
        except StepError as error:
            self._progress.finished(step, None)
            _LOG.debug("%s failed in a worker:\n%s", step.label, "".join(getattr(error, "__notes__", ())))
            raise StepError(f"{step.label}: {error}") from None
        self._progress.finished(step, stored)
        self.computed += 1
        self.obtained.append(step)
        return stored

    def _running(self, step: Step, status: Status) -> None:
        self._progress.running(step, status.fraction, status.curves)
        if status.curves:
            self._watch(step.key, step.label, status.curves)


def drive(
    driver: Callable[[], Coroutine[Any, Any, T]],
    workers: Workers | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> T:
    """Run a driver to its end, on a thread of its own, since a notebook's thread has an event loop already.

    The workers are closed on that thread too, also after Ctrl-C: Ray's processes end with the thread that started them.
    The calling thread does `meanwhile` first.
    """
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(driver())

    def work() -> T:
        try:
            return loop.run_until_complete(task)
        finally:
            runner.close()
            if workers:
                workers.close()

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work)
        try:
            if meanwhile:
                meanwhile()
            if workers:
                workers.serve(result)
            return result.result()
        except BaseException:
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
            raise
