"""Ray actors that are lent to one step at a time. Ray places them, and the idle ones are let go."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from feint.runtime.capacity import Demand
from feint.runtime.workers import take_idle

_IDLE_SECONDS, _IN_THE_WAY_SECONDS = 60, 1


@dataclass(eq=False)
class Actor:
    handle: Any
    demand: Demand
    since: float
    """When it was asked for, or last given back."""
    affinity: object = None


class Actors:
    """A step takes whichever comes first, an idle actor or a new one. So none waits for a node that never boots."""

    def __init__(self, create: Callable[[Demand], Any], kill: Callable[[Any], None]) -> None:
        self._create, self._kill = create, kill
        self._idle: dict[Demand, list[Actor]] = defaultdict(list)
        self._starting: dict[Demand, list[Actor]] = defaultdict(list)
        self._waiting: dict[Demand, deque[asyncio.Future[Actor]]] = defaultdict(deque)
        self._wanted = Counter[Demand]()
        self._alive = Counter[Demand]()

    async def borrow(self, demand: Demand, affinity: object) -> Actor:
        if idle := self._idle[demand]:
            return take_idle(idle, affinity)
        waiter: asyncio.Future[Actor] = asyncio.get_running_loop().create_future()
        self._waiting[demand].append(waiter)
        self._wanted[demand] += 1
        try:
            if len(self._starting[demand]) < len(self._waiting[demand]):
                self._start(Actor(self._create(demand), demand, time.monotonic()))
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():
                self.give_back(waiter.result())
            raise
        finally:
            self._wanted[demand] -= 1
            with suppress(ValueError):
                self._waiting[demand].remove(waiter)

    def _start(self, actor: Actor) -> None:
        def answered(ready: asyncio.Future[Any]) -> None:
            # One that died while starting is lent too, so that its step counts the loss and does not wait for ever.
            if not ready.cancelled():
                ready.exception()
            with suppress(ValueError):
                self._starting[actor.demand].remove(actor)
                self.give_back(actor)

        self._alive[actor.demand] += 1
        self._starting[actor.demand].append(actor)
        asyncio.ensure_future(actor.handle.status.remote()).add_done_callback(answered)

    def give_back(self, actor: Actor) -> None:
        waiting, actor.since = self._waiting[actor.demand], time.monotonic()
        while waiting:
            if not (waiter := waiting.popleft()).done():
                return waiter.set_result(actor)
        return self._idle[actor.demand].append(actor)

    def discard(self, actor: Actor) -> None:
        """In place of `give_back`, for one that cannot be used again."""
        self._alive[actor.demand] -= 1
        self._kill(actor.handle)

    def discard_idle(self) -> None:
        for idle in self._idle.values():
            self._dismiss(idle, 0, -1)

    @property
    def wanted(self) -> list[Demand]:
        """What steps are waiting for."""
        return list(+self._wanted)

    @property
    def any_lent(self) -> bool:
        unused = sum(map(len, (*self._idle.values(), *self._starting.values())))
        return self._alive.total() > unused

    def refuse(self, demand: Demand, error: Exception) -> None:
        """Raise it in the steps that wait for such an actor."""
        for waiter in self._waiting[demand]:
            if not waiter.done():
                waiter.set_exception(error)

    def tidy(self, places: Callable[[Demand], int]) -> None:
        """Free what unused actors hold: soon if a step may be waiting for it, and else in time for the autoscaler."""
        for demand, starting in self._starting.items():
            needed = len(self._waiting[demand])
            # The autoscaler would start a node for each that has no place.
            unplaced = max(self._alive[demand] - places(demand), 0)
            self._dismiss(starting, max(needed, len(starting) - unplaced), _IN_THE_WAY_SECONDS)
            self._dismiss(starting, needed, _IDLE_SECONDS)
        in_the_way = any(map(places, self.wanted))
        for idle in self._idle.values():
            self._dismiss(idle, 0, _IN_THE_WAY_SECONDS if in_the_way else _IDLE_SECONDS)

    def close(self) -> None:
        for actors in (*self._idle.values(), *self._starting.values()):
            self._dismiss(actors, 0, -1)

    def _dismiss(self, actors: list[Actor], kept: int, patience: float) -> None:
        for actor in actors[kept:]:
            if time.monotonic() - actor.since > patience:
                actors.remove(actor)
                self.discard(actor)
