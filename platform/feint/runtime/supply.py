"""Gets workers from a Ray cluster that may be busy, growing or shrinking, and says what steps wait for."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feint.base.errors import StepError
from feint.runtime.actors import Actor, Actors
from feint.runtime.capacity import Capacity, Demand

_RECOUNT_SECONDS = 2
_DECLINED_SECONDS = 10
"""The autoscaler has then declined twice, since it reports every five seconds. One report may lag behind a launch."""
_USUAL_START_SECONDS = 30
"""A worker takes up to this long to start on a node that is up, and that is no news."""
_REPEAT_SECONDS = 120


@dataclass
class _Wait:
    """One clock for each request, however many steps make it."""

    since: float
    next_message: float
    told: str = ""


class Supply:
    def __init__(
        self, create: Callable[[Demand], Any], kill: Callable[[Any], None], max_wait: float, tell: Callable[[str], None]
    ) -> None:
        self.actors = Actors(create, kill)
        self._tell = tell
        self._max_wait = max_wait
        self._waits: dict[Demand, _Wait] = {}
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
        now = time.monotonic()
        unmet = filter(self._is_unmet, self.actors.wanted)
        self._waits = {demand: self._waits.get(demand, _Wait(now, now + _USUAL_START_SECONDS)) for demand in unmet}
        for demand, wait in self._waits.items():
            self._tell_or_give_up(demand, wait, now)

    def _tell_or_give_up(self, demand: Demand, wait: _Wait, now: float) -> None:
        shortage = self._shortage(demand)
        left = self._max_wait - (now - wait.since)
        if left <= 0:
            self._given_up[demand] = (
                f"waited {self._max_wait:g} s for {demand}, and {shortage}; see `ray status`, then ask for less under "
                "`resources`, `threads` or `device`, or raise `resources.max_wait`"
            )
            self.actors.refuse(demand, StepError(self._given_up[demand]))
        elif now >= wait.next_message or (not self.capacity.places(demand) and shortage != wait.told):
            wait.next_message = now + _REPEAT_SECONDS
            wait.told = shortage
            self._tell(f"Waiting for {demand}: {shortage}. Giving up in {left:.0f} s (resources.max_wait).")

    def _shortage(self, demand: Demand) -> str:
        if starting := self.capacity.autoscaler and self.capacity.autoscaler.starting:
            return f"Ray's autoscaler is starting {starting} node{'s' * (starting > 1)}"
        if self.capacity.places(demand):
            return "the nodes that have it are busy with other work, or slow to start a worker"
        return "no node that is up has that"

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
        # A short step may begin and end between two reviews.
        self._waits.pop(demand, None)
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
