"""Says what steps are waiting for, and gives up after `resources.max_wait`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from feint.runtime.capacity import Demand

_USUAL_START_SECONDS = 30
"""A worker takes up to this long to start on a node that is up, and that is no news."""
_REPEAT_SECONDS = 120


@dataclass(frozen=True)
class Shortage:
    """Why a request is not met."""

    fits_a_node: bool
    nodes_starting: int

    def __str__(self) -> str:
        if self.nodes_starting:
            return f"Ray's autoscaler is starting {self.nodes_starting} node{'s' * (self.nodes_starting > 1)}"
        if self.fits_a_node:
            return "the nodes that have it are busy with other work, or slow to start a worker"
        return "no node that is up has that"


@dataclass
class _Wait:
    since: float
    next_message: float
    told: Shortage | None = None


class Waits:
    """One clock for each request, however many steps make it."""

    def __init__(self, max_wait: float, tell: Callable[[str], None]) -> None:
        self._max_wait, self._tell = max_wait, tell
        self._waits: dict[Demand, _Wait] = {}

    def overdue(self, shortages: Mapping[Demand, Shortage]) -> dict[Demand, str]:
        """Call it often, with every request that is not met. Returns an error for each whose time is up."""
        now = time.monotonic()
        self._waits = {demand: wait for demand, wait in self._waits.items() if demand in shortages}
        errors = {}
        for demand, shortage in shortages.items():
            wait = self._waits.setdefault(demand, _Wait(now, now + _USUAL_START_SECONDS))
            left = self._max_wait - (now - wait.since)
            if left <= 0:
                errors[demand] = self._error(demand, shortage)
            elif now >= wait.next_message or (not shortage.fits_a_node and shortage != wait.told):
                wait.next_message = now + _REPEAT_SECONDS
                wait.told = shortage
                self._tell(f"Waiting for {demand}: {shortage}. Giving up in {left:.0f} s (resources.max_wait).")
        return errors

    def met(self, demand: Demand) -> None:
        """A short step may begin and end between two calls of `overdue`."""
        self._waits.pop(demand, None)

    def _error(self, demand: Demand, shortage: Shortage) -> str:
        return (
            f"waited {self._max_wait:g} s for {demand}, and {shortage}; see `ray status`, then ask for less under "
            "`resources`, `threads` or `device`, or raise `resources.max_wait`"
        )
