"""Holds a perturbation to a threat's `change`, whatever the channel."""

import torch
from torch import Tensor

from feint.threat import Threat
from feint.threat.ball import norm_over
from feint.threat.surface import Surface


class Drift:
    """Its state is the last step's perturbation, [batch, size], before any sensor's range cut it. It begins as NaN."""

    def __init__(self, threat: Threat, surface: Surface) -> None:
        assert threat.change is not None
        self._eps = threat.eps
        self._reach = threat.change.rate * threat.eps
        self._norm = norm_over(threat, surface)
        self._size = len(surface.scale)

    def opening(self, count: int) -> Tensor:
        return torch.full((count, self._size), torch.nan, dtype=torch.float64)

    def towards(self, last: Tensor, proposal: Tensor | None) -> Tensor:
        """As near to the proposal as one step allows. None asks for no perturbation."""
        wanted = torch.zeros_like(last) if proposal is None else self._norm.project(proposal.double(), self._eps)
        start = last.where(~last.isnan(), wanted)
        return start + self._norm.project(wanted - start, self._reach) if self._reach else start
