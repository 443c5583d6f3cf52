"""Gets workers from a Ray cluster that may be busy, growing or shrinking."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from feint.base.errors import StepError
from feint.runtime.actors import Actor, Actors
from feint.runtime.capacity import Capacity, Demand
from feint.runtime.waiting import Shortage, Waits

_RECOUNT_SECONDS = 2
_DECLINED_SECONDS = 10
"""The autoscaler has then declined twice, since it reports every five seconds. One report may lag behind a launch."""


class Supply:
    def __init__(
        self, create: Callable[[Demand], Any], kill: Callable[[Any], None], max_wait: float, tell: Callable[[str], None]
    ) -> None:
        self.actors = Actors(create, kill)
        self._tell = tell
        self._waits = Waits(max_wait, tell)
        self._given_up: dict[Demand, str] = {}
        self._asking_for_gpu: asyncio.Future[None] | None = None
        self._had_gpus = False
        self._recount()

    def review(self) -> None:
        """Call it every second."""
        if time.monotonic() - self._counted >= _RECOUNT_SECONDS:
            self._recount()
        self.actors.tidy(self.capacity.places)
        self._given_up = {demand: error for demand, error in self._given_up.items() if self._is_unmet(demand)}
        starting = self.capacity.autoscaler.starting if self.capacity.autoscaler else 0
        unmet = filter(self._is_unmet, self.actors.wanted)
        shortages = {demand: Shortage(self.capacity.places(demand) > 0, starting) for demand in unmet}
        for demand, error in self._waits.overdue(shortages).items():
            self._given_up[demand] = error
            self.actors.refuse(demand, StepError(error))

    def _recount(self) -> None:
        self.capacity = Capacity.of_cluster()
        self._counted = time.monotonic()
        self._had_gpus |= self.capacity.total("GPU") > 0

    def _is_unmet(self, demand: Demand) -> bool:
        """A request that a node can hold is only queued while the run's own steps go on."""
        return not self.capacity.places(demand) or not self.actors.any_lent

    async def borrow(self, demand: Demand, affinity: object) -> Actor:
        """Raises `StepError` after `max_wait`, and at once if the same request has waited that long in vain."""
        if demand in self._given_up:
            raise StepError(self._given_up[demand])
        actor = await self.actors.borrow(demand, affinity)
        self._waits.met(demand)
        return actor

    async def offers_gpus(self, demand: Demand) -> bool:
        """For `device: auto`. Whether an autoscaler has GPUs to give shows only when it is asked for one."""
        if not self.capacity.may_grow:
            return self.capacity.total("GPU") > 0
        if not self._had_gpus:
            self._asking_for_gpu = self._asking_for_gpu or asyncio.ensure_future(self._ask_for_gpu(demand))
            await asyncio.shield(self._asking_for_gpu)
        return self._had_gpus

    async def _ask_for_gpu(self, demand: Demand) -> None:
        """Returns when a GPU has joined, or when it is clear that none will."""
        demand = demand._replace(runners=0)

        async def request() -> None:
            self.actors.give_back(await self.borrow(demand, None))
            self._recount()

        requesting = asyncio.ensure_future(request())
        last_hope = time.monotonic()
        try:
            while not self._had_gpus and not requesting.done():
                if not self._is_declined(demand):
                    last_hope = time.monotonic()
                elif time.monotonic() - last_hope > _DECLINED_SECONDS:
                    self._tell("Ray has no GPU and starts none, so steps on pixels use the CPU until one joins.")
                    return
                await asyncio.wait([requesting], timeout=1)
            if requesting.done():
                requesting.result()
        finally:
            requesting.cancel()

    def _is_declined(self, demand: Demand) -> bool:
        report = self.capacity.autoscaler
        if report and report.starts_nodes:
            return report.declines(demand.amounts())
        # Without an autoscaler, the first nodes to join decide.
        return self.capacity.total("CPU") > 0
