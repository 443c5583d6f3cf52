"""The recorder of what was delivered to each sensor, in its own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feint.base.devices import to_host
from feint.rollout.stepper import Transition
from feint.threat.channels.base import OpenChannel

_MOST_LISTED = 256
"""Of a sensor with more numbers, such as a camera, only the largest error is kept."""
_ROUNDING = 1e-3
"""As a share of an episode's largest perturbation."""


class SensorErrors:
    def __init__(self, seeds: Sequence[int], channel: OpenChannel) -> None:
        self._sensors = channel.surface.sensors
        self._scale = to_host(channel.surface.scale).numpy()
        self._adds_errors = channel.adds_errors
        shape = (len(seeds), len(self._scale))
        self._lowest = torch.full(shape, torch.inf, dtype=torch.float64)
        self._highest = -self._lowest
        self._sums = torch.zeros(shape, dtype=torch.float64)
        self._steps = np.zeros((len(seeds), 1))

    def record(self, transition: Transition, attack_seconds: float) -> None:
        rows, delivered = transition.places, transition.perturbation
        delivered = self._sums.new_zeros(()) if delivered is None else delivered
        self._lowest[rows] = self._lowest[rows].minimum(delivered)
        self._highest[rows] = self._highest[rows].maximum(delivered)
        self._sums[rows] += delivered
        self._steps[transition.episodes] += 1

    def rows(self) -> list[dict[str, Any]]:
        lowest, highest, sums = (part.numpy(force=True) for part in (self._lowest, self._highest, self._sums))
        return list(map(self._row, lowest, highest, sums / self._steps * self._scale))

    def _row(self, lowest: np.ndarray, highest: np.ndarray, means: np.ndarray) -> dict[str, Any]:
        largest = np.maximum(-lowest, highest) + 0.0
        listed = {name: places for name, places in self._sensors.items() if len(places) <= _MOST_LISTED}
        return {
            "max_errors": {
                name: float((largest * self._scale)[places].max()) for name, places in self._sensors.items()
            },
            "mean_errors": {name: [float(f"{mean:.5g}") for mean in means[places]] for name, places in listed.items()},
            "constant": bool((highest - lowest).max(where=self._adds_errors, initial=0) <= _ROUNDING * largest.max()),
        }
