"""Decides which waiting step a free worker takes."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from feint.suite.steps.base import Step
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.fit import Fit

_SHORT_SECONDS = 10
_PASSES = 50
"""Of the event loop. In fewer, the drivers that waited for a step have asked for their next ones."""


class StepQueue:
    """Short evaluations go first, since each may complete a cell. So do the later stages of a fit and its episodes,
    which would otherwise be left to run alone at the end. Other steps keep the order of asking."""

    def __init__(self, workers: int) -> None:
        self.size = self._free = workers
        self._waiting: list[tuple[bool, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self._dispatching: asyncio.Future[None] | None = None

    @asynccontextmanager
    async def slot(self, step: Step) -> AsyncIterator[None]:
        short = isinstance(step, Evaluate) and step.estimate()[0] <= _SHORT_SECONDS
        goes_on = (isinstance(step, Fit) and step.earlier) or (isinstance(step, Evaluate) and step.fitted)
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (not (short or goes_on), next(self._order), admitted))
        self._dispatch_soon()
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._free += 1
                self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if self._free and (self._dispatching is None or self._dispatching.done()):
            self._dispatching = asyncio.ensure_future(self._dispatch())

    async def _dispatch(self) -> None:
        for _ in range(_PASSES):
            await asyncio.sleep(0)
        while self._free and self._waiting:
            *_, admitted = heapq.heappop(self._waiting)
            if not admitted.done():
                self._free -= 1
                admitted.set_result(None)
