"""Conditions that fail a step. On a GPU they are read together, when the step's actions are."""

from collections.abc import Callable, Sequence

from torch import Tensor

from feint.base.devices import can_be_read, to_host
from feint.base.errors import StepError
from feint.base.trees import Tree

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


class Crossing:
    """A simulator's `fetch`. All that the host needs of a step crosses together, so a GPU is waited for once."""

    def __init__(self, tensors: Tree, checks: Checks) -> None:
        self._tensors = tensors
        self._checks = checks
        self.arrived: Tree = None
        """The `tensors` on the host, after the first call."""

    def __call__(self, simulators: Tree) -> Tree:
        if self.arrived is not None:
            return to_host(simulators)
        simulators, self.arrived, checked = to_host((simulators, self._tensors, self._checks.pending))
        self._checks.settle(checked)
        return simulators


def _raise_unless(holds: Tensor, fault: Fault) -> None:
    if not holds.all():
        raise StepError(fault(int((~holds).nonzero()[0, 0])))
