"""Runs steps on Ray's actors, and tries again when one is lost."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any

from feint.errors import InputError, StepError, brief
from feint.runtime.actors import Actor, Actors
from feint.runtime.capacity import Capacity, Demand
from feint.runtime.connection import WORKER_ENVIRONMENT, connect, disconnect
from feint.runtime.nodes import Expectations, survey
from feint.runtime.store import Store
from feint.runtime.worker import Status, Worker
from feint.suite.inputs import Inputs
from feint.suite.schema import Suite
from feint.suite.steps import Step, Stored

_ATTEMPTS = 3
_POLL_SECONDS, _RECOUNT_SECONDS = 2, 10


class _Slots(asyncio.Semaphore):
    size = 0

    def __init__(self) -> None:
        super().__init__(0)

    def grow(self, size: int) -> None:
        while self.size < size:
            self.size += 1
            self.release()


class Cluster:
    """Ray starts with the first step, so a run that finds everything stored never imports it."""

    def __init__(self, store: Store, suite: Suite, inputs: Inputs, address: str | None, workers: int | None) -> None:
        self._store, self._suite, self._inputs, self._address, self._limit = store, suite, inputs, address, workers
        self._ray: Any = None
        self._ours, self._probe, self._with_runners = False, "", 0
        self._actors = Actors(self._hire, lambda handle: self._ray.kill(handle))
        self._slots, self._turn = _Slots(), asyncio.Lock()
        self._places: dict[Demand, _Slots] = defaultdict(_Slots)

    @property
    def workers(self) -> int:
        return self._slots.size

    def start(self, planned: Iterable[Step] = ()) -> None:
        """Raises `InputError` if a node is not fit for the run, or if none can ever take one of these steps."""
        self._ours = connect(self._address, (self._limit or 1) * self._suite.threads, self._inputs.sources)
        import ray

        self._ray, self._probe = ray, self._store.leave_probe()
        self._expected = Expectations(self._store, self._probe, self._inputs.software, tuple(self._inputs.sources))
        if self._address and (lacks := survey(self._expected)):
            raise InputError(lacks[0])
        self._recount()
        for step in {(step.kind, step.on_pixels): step for step in planned}.values():
            if self._capacity.settled and (lack := self._unmeetable(step)):
                raise InputError(lack)
        self._keeping = asyncio.ensure_future(self._keep_house())

    def describe(self) -> str:
        return f"Ray: {self._capacity}."

    def _recount(self) -> None:
        self._capacity = Capacity.of_cluster()
        self._slots.grow(max(min(self._capacity.places(Demand(self._suite.threads)), self._limit or 10**9), 1))
        for demand, places in self._places.items():
            places.grow(self._capacity.places(demand))

    async def _keep_house(self) -> None:
        while True:
            for _ in range(_RECOUNT_SECONDS):
                await asyncio.sleep(1)
                self._actors.tidy(crowded=self._with_runners > 0)
            self._recount()

    def _demand(self, step: Step) -> Demand:
        return Demand.of(step, self._suite, self._capacity.total("GPU") > 0 and self._inputs.runs_on_any_device)

    def _unmeetable(self, step: Step) -> str:
        if self._capacity.places(demand := self._demand(step)):
            return ""
        key = f"resources.{step.kind}" if self._capacity.places(Demand(step.threads)) else "threads"
        key += " or device" * (self._suite.device == "cuda")
        return f"a step asks for {demand}, and no node of Ray's has that; lower {key}, or give another --address"

    def _hire(self, demand: Demand) -> Any:
        environment = {"runtime_env": {"env_vars": WORKER_ENVIRONMENT}} if self._address else {}
        worker = self._ray.remote(Worker).options(**demand.options(), max_concurrency=2, **environment)
        return worker.remote(self._store, self._suite.device if demand.gpus else "cpu", self._expected.unmet)

    async def compute(self, step: Step, on_progress: Callable[[Status], None]) -> Stored:
        if self._ray is None:
            self.start()
        if self._capacity.settled and step.cpus > (cpus := self._capacity.total("CPU")):
            raise StepError(f"it needs {step.cpus} CPUs, and Ray has {cpus:g}; lower `runners` or `threads`")
        if (demand := self._demand(step)) not in self._places:
            self._places[demand].grow(max(self._capacity.places(demand), 1))
        async with self._places[demand], AsyncExitStack() as held:
            # One step gathers slots at a time, or two that each need several could each hold some for ever.
            async with self._turn:
                for _ in range(min(math.ceil(step.cpus / step.threads), self.workers)):
                    await held.enter_async_context(self._slots)
            for _ in range(_ATTEMPTS):
                if (stored := await self._attempt(step, await self._borrow(step, demand), on_progress)) is not None:
                    return stored
        raise StepError(f"its worker died {_ATTEMPTS} times; it may crash or run out of memory")

    async def _borrow(self, step: Step, demand: Demand) -> Actor:
        """It waits for a cluster that is busy or growing, but not for one that has lost every node that would do."""
        lent = asyncio.ensure_future(self._actors.borrow(demand, step.affinity))
        try:
            while not (await asyncio.wait([lent], timeout=self._suite.timeout))[0]:
                if lack := self._unmeetable(step):
                    raise StepError(lack)
            return lent.result()
        except asyncio.CancelledError:
            if lent.done():
                self._actors.give_back(lent.result())
            raise
        finally:
            lent.cancel()

    async def _attempt(self, step: Step, actor: Actor, on_progress: Callable[[Status], None]) -> Stored | None:
        """None if the worker was lost."""
        on_progress(Status())
        self._with_runners += step.cpus > step.threads
        try:
            result = await self._watched(actor.handle, step, on_progress)
        except self._ray.exceptions.RayTaskError as error:
            result = StepError(brief(error.cause))
        except BaseException as error:
            self._ray.kill(actor.handle)
            if isinstance(error, self._ray.exceptions.RayError):
                return None
            raise
        finally:
            self._with_runners -= step.cpus > step.threads
        actor.affinity = step.affinity
        self._actors.give_back(actor)
        if isinstance(result, StepError):
            raise result
        return result

    async def _watched(self, worker: Any, step: Step, on_progress: Callable[[Status], None]) -> Stored | StepError:
        """The driver keeps the clock, since a worker that hangs inside a simulator may not even answer."""
        running, asked, alive = _future(worker.run.remote(step)), None, time.monotonic()
        while not (await asyncio.wait([running], timeout=_POLL_SECONDS))[0]:
            asked = asked or _future(worker.status.remote())
            await asyncio.wait([asked, running], timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if asked.done() and not running.done():
                status, asked = asked.result(), None
                alive = max(alive, time.monotonic() - status.silence)
                on_progress(status)
            if time.monotonic() - alive > self._suite.timeout and not running.done():
                raise StepError(
                    f"it gave no sign of life for {self._suite.timeout:g} s; look for an environment or a policy "
                    "that hangs, or raise `timeout`"
                )
        return running.result()

    def close(self) -> None:
        self._actors.close()
        if self._probe:
            self._store.remove_probe(self._probe)
        if self._ours:
            disconnect()


def _future(reference: Any) -> asyncio.Future[Any]:
    future = asyncio.ensure_future(reference)
    # If the worker is lost, nobody reads this result, and asyncio must not report that.
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future
