"""Conditions that fail a step. On a GPU they are read together, when the step's actions are."""

from collections.abc import Callable, Sequence

from torch import Tensor

from feint.base.devices import can_be_read
from feint.base.errors import StepError

Fault = Callable[[int], str]
"""From the first row that breaks a condition to the error's message."""


class Checks:
    def __init__(self, deferred: bool = False) -> None:
        """With `deferred`, conditions that cannot be read yet are kept in `pending` until `settle` is called."""
        self._deferred = deferred
        self._faults: list[Fault] = []
        self.pending: tuple[Tensor, ...] = ()

    def require(self, holds: Tensor, fault: Fault) -> None:
        """`holds` is [batch, ...]."""
        if self._deferred and not can_be_read(holds):
            self.pending += (holds,)
            self._faults.append(fault)
        else:
            _raise_unless(holds, fault)

    def made_finite(self, values: Tensor) -> Tensor:
        """For values that were required to be finite. Work goes on until that is read, and a NaN that became an
        index would leave the GPU unusable."""
        return values.nan_to_num(0, 0, 0) if self._deferred and not values.is_cpu else values

    def settle(self, read: Sequence[Tensor]) -> None:
        """`read` is `pending`, copied to the host. The earliest fault is raised."""
        faults = self._faults
        self.pending = ()
        self._faults = []
        for holds, fault in zip(read, faults, strict=True):
            _raise_unless(holds, fault)


def _raise_unless(holds: Tensor, fault: Fault) -> None:
    if not holds.all():
        raise StepError(fault(int((~holds).nonzero()[0, 0])))
