"""The worst episodes that earlier searches have ended. A later search follows them where it comes near."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

_DISTANCE_WEIGHT = 4
"""The cost of lying one deviation from a known failure, in the returns of the longest."""


class KnownFailures(nn.Module):
    """For each of their states: the push that came next, and what the victim earned from there on."""

    states: Tensor
    pushes: Tensor
    remaining: Tensor

    def __init__(self, states: Tensor, pushes: Tensor, remaining: Tensor) -> None:
        super().__init__()
        self.register_buffer("states", states)
        self.register_buffer("pushes", pushes)
        self.register_buffer("remaining", remaining)
        self._gain = 1 / (states.std(0, correction=0) + 1e-6) / states.shape[1] ** 0.5
        self._scaled = states * self._gain
        self._cost = _DISTANCE_WEIGHT * float(remaining.abs().max())

    @classmethod
    def of(cls, episodes: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> "KnownFailures":
        """Each has, for every hold, its push, the state that this reached, and what the victim gained."""
        rows = [(reached[:-1], pushes[1:], gained[:0:-1].cumsum()[::-1]) for pushes, reached, gained in episodes]
        return cls(*(torch.as_tensor(np.concatenate(part)).float() for part in zip(*rows, strict=True)))

    def forward(self, features: Tensor) -> Tensor:
        """[batch, states]: what the victim may still earn, if it were led to each of the states."""
        distances = torch.cdist(features * self._gain, self._scaled)
        return self.remaining.add(distances, alpha=self._cost)
