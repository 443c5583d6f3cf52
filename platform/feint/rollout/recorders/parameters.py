"""The recorder of each episode's parameters, such as a mass or the moment of a push."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feint.rollout.stepper import Transition
from feint.threat.channels.base import OpenChannel


class Parameters:
    """It keeps the first value of each that is not NaN, on the device until the episodes have ended."""

    def __init__(self, seeds: Sequence[int], channel: OpenChannel) -> None:
        self._channel = channel
        self._nothing = torch.zeros(1, len(channel.surface.scale), dtype=torch.float64)
        self.names = list(channel.parameters(self._nothing, np.zeros(1, int)))
        self._first = torch.full((len(seeds), len(self.names)), torch.nan, dtype=torch.float64)
        self._time = 0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        rows, delivered = transition.places, transition.perturbation
        delivered = self._nothing.expand(len(rows), -1) if delivered is None else delivered
        values = self._channel.parameters(delivered, np.full(len(rows), self._time))
        now = torch.stack([values[name].double() for name in self.names], 1)
        known = self._first[rows]
        self._first[rows] = now.where(known.isnan(), known)
        self._time += 1

    def rows(self) -> list[dict[str, Any]]:
        return [{"parameters": self._named(values)} for values in self._first.numpy(force=True)]

    def _named(self, values: np.ndarray) -> dict[str, float]:
        pairs = zip(self.names, values, strict=True)
        return {name: float(f"{value:.7g}") for name, value in pairs if not np.isnan(value)}
