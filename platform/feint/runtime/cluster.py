"""Runs steps on Ray's actors."""

import asyncio
import math
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any

from rich.console import Console

from feint.base.errors import InputError, StepError, brief
from feint.base.temporary import EXPIRY_SECONDS, remove_abandoned
from feint.runtime.capacity import Demand
from feint.runtime.connection import WORKER_ENVIRONMENT, connected
from feint.runtime.cuda_errors import CudaError
from feint.runtime.nodes import Expectations, survey
from feint.runtime.placement import Placement
from feint.runtime.store import Store
from feint.runtime.supply import Supply
from feint.runtime.worker import Status
from feint.runtime.workers import ATTEMPTS, DIED, StatusListener, WorkerLost, Workers, polling
from feint.suite.grid.inputs import Inputs
from feint.suite.schema.keys import Suite
from feint.suite.steps.base import Step, Stored

_POLL_SECONDS = 2
_MIN_EXTRA_STEPS = 128
"""A cluster that may grow is asked for twice the steps that it holds, and for at least this many more."""
_MIN_TRIALS, _MAX_TRIALS = 16, 32
"""At once: enough to make a cluster grow, and few enough that later trials can learn from earlier ones."""


class _Slots(asyncio.Semaphore):
    size = 0

    def __init__(self) -> None:
        super().__init__(0)

    def grow(self, size: int) -> None:
        while self.size < size:
            self.size += 1
            self.release()


class Cluster(Workers):
    """Ray starts with the first step, so a run that finds everything stored never imports it."""

    def __init__(
        self, store: Store, suite: Suite, inputs: Inputs, address: str | None, workers: int | None, log: Console
    ) -> None:
        self._store, self._suite, self._inputs, self._address, self._limit = store, suite, inputs, address, workers
        self.timeout = suite.timeout
        self._log = log
        self._ray: Any = None
        self._closing = ExitStack()
        self._placement = Placement(WORKER_ENVIRONMENT if address else {})
        self._slots, self._gathering = _Slots(), asyncio.Lock()
        self._places: dict[Demand, _Slots] = defaultdict(_Slots)

    @property
    def size(self) -> int:
        return max(self._slots.size, 1)

    @property
    def trials_at_once(self) -> int:
        capacity = self._supply.capacity
        if self._limit or capacity.local:
            return self._slots.size
        return min(max(self._slots.size, _MIN_TRIALS if capacity.may_grow else 1), _MAX_TRIALS)

    def start(self, planned: Iterable[Step] = ()) -> None:
        """Raises `InputError` if a node is not fit for the run, or if none can ever take one of these steps."""
        # Last of all, for the workers that were killed in the middle of a step.
        self._closing.callback(remove_abandoned)
        cpus = (self._limit or 1) * self._suite.threads
        self._closing.enter_context(connected(self._address, cpus, self._inputs.sources))
        import ray

        self._ray, self._probe = ray, self._store.leave_probe()
        self._closing.callback(self._store.remove_probe, self._probe)
        self._expected = Expectations(self._store, self._probe, self._inputs.software, tuple(self._inputs.sources))
        if self._address and (lacks := survey(self._expected)):
            raise InputError(lacks[0])
        self._supply = Supply(self._create_actor, self._placement.kill, self._suite.resources.max_wait, self._log.print)
        self._closing.callback(self._supply.actors.close)
        if not self._supply.capacity.may_grow:
            for step in {(step.kind, step.on_pixels): step for step in planned}.values():
                self._check_fits(step)
        self._resize()
        self._monitoring = asyncio.ensure_future(self._monitor())

    def describe(self) -> str:
        return f"Ray: {self._supply.capacity}."

    def _check_fits(self, step: Step) -> None:
        capacity = self._supply.capacity
        demand = Demand.of(step, self._suite, capacity.total("GPU") > 0 and self._inputs.runs_on_any_device)
        # Too many runners fail that one training alone.
        demand = demand._replace(runners=0)
        if not capacity.places(demand):
            key = f"resources.{step.kind}" if capacity.places(Demand(step.threads)) else "threads"
            if self._suite.device == "cuda":
                key += " or device"
            raise InputError(
                f"a step asks for {demand}, and no node of Ray's has that; lower {key}, or give another --address"
            )

    def _resize(self) -> None:
        capacity = self._supply.capacity
        if self._limit and capacity.may_grow:
            self._slots.grow(self._limit)
        self._slots.grow(max(min(capacity.places(Demand(self._suite.threads)), self._limit or 10**9), 1))
        for demand, places in self._places.items():
            places.grow(self._steps_to_admit(demand))

    def _steps_to_admit(self, demand: Demand) -> int:
        """Those that find no place wait in Ray, where the autoscaler sees them."""
        places = self._supply.capacity.places(demand)
        return places + max(places, _MIN_EXTRA_STEPS) if self._supply.capacity.may_grow else max(places, 1)

    async def _monitor(self) -> None:
        renewed = time.time()
        while True:
            await asyncio.sleep(1)
            self._supply.review()
            self._resize()
            if time.time() - renewed > EXPIRY_SECONDS / 10:
                renewed = time.time()
                await asyncio.to_thread(self._store.renew_probe, self._probe)

    async def _demand(self, step: Step) -> Demand:
        on_cpu, on_gpu = (Demand.of(step, self._suite, gpu_helps) for gpu_helps in (False, True))
        if on_gpu != on_cpu and self._inputs.runs_on_any_device and await self._supply.offers_gpus(on_gpu):
            return on_gpu
        return on_cpu

    def _create_actor(self, demand: Demand) -> Any:
        device = self._suite.device if demand.gpus else "cpu"
        import_path = [] if self._address else sys.path
        return self._placement.start(demand, self._store, device, self._expected.unmet, import_path)

    async def attempt(self, step: Step, on_status: StatusListener) -> Stored | StepError:
        if self._ray is None:
            self.start()
        capacity = self._supply.capacity
        if not capacity.may_grow and step.cpus > capacity.total("CPU"):
            raise StepError(
                f"it needs {step.cpus} CPUs, and Ray has {capacity.total('CPU'):g}; lower `runners` or `threads`"
            )
        demand = await self._demand(step)
        async with self._admitted(step, demand):
            return await self._on_an_actor(step, demand, on_status)

    @asynccontextmanager
    async def _admitted(self, step: Step, demand: Demand) -> AsyncIterator[None]:
        self._places[demand].grow(self._steps_to_admit(demand))
        async with self._places[demand], AsyncExitStack() as held:
            if self._limit or not self._supply.capacity.may_grow:
                # One step gathers slots at a time, or two that each need several could each hold some for ever.
                async with self._gathering:
                    for _ in range(min(math.ceil(step.cpus / step.threads), self._slots.size)):
                        await held.enter_async_context(self._slots)
            yield

    async def _on_an_actor(self, step: Step, demand: Demand, on_status: StatusListener) -> Stored | StepError:
        async def report() -> None:
            on_status(await actor.handle.status.remote())

        actors = self._supply.actors
        actor = await self._supply.borrow(demand, step.affinity)
        try:
            on_status(Status())
            result = await polling(actor.handle.run.remote(step), report, _POLL_SECONDS)
        except self._ray.exceptions.RayTaskError as error:
            result = StepError(brief(error.cause))
        except self._ray.exceptions.RayError as error:
            actors.discard(actor)
            # If its node was lost, idle ones went with it, and each would cost a step an attempt.
            actors.discard_idle()
            raise WorkerLost(self._cause_of_death(error)) from None
        except BaseException:
            actors.discard(actor)
            raise
        if isinstance(result, CudaError):
            actors.discard(actor)
            raise WorkerLost(f"it failed on {ATTEMPTS} workers, on the last with {result}")
        actor.affinity = step.affinity
        actors.give_back(actor)
        return result

    def _cause_of_death(self, error: Exception) -> str:
        """No survey has seen a node that joined after the start."""
        if getattr(error, "actor_init_failed", False) or isinstance(error, self._ray.exceptions.RuntimeEnvSetupError):
            last_line = str(error).strip().splitlines()[-1]
            return f"a node cannot start feint ({last_line}); install feint there"
        return DIED

    def close(self) -> None:
        self._closing.close()
