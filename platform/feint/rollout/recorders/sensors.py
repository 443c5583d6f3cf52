"""The recorder of what was delivered to each sensor, in its own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feint.base.devices import to_host
from feint.rollout.stepper import Transition
from feint.threat.surface import Surface

_MOST_LISTED = 256
"""Of a sensor with more numbers, such as a camera, only the largest error is kept."""
_ROUNDING = 1e-3
"""As a share of an episode's largest perturbation."""


class SensorErrors:
    def __init__(self, seeds: Sequence[int], surface: Surface) -> None:
        self._sensors = surface.sensors
        self._scale = to_host(surface.scale).numpy()
        shape = (len(seeds), len(self._scale))
        self._lowest = np.full(shape, np.inf)
        self._highest = np.full(shape, -np.inf)
        self._sums = np.zeros(shape)
        self._steps = np.zeros(len(seeds))

    def record(self, transition: Transition, attack_seconds: float) -> None:
        rows = transition.episodes
        delivered = 0 if transition.perturbation is None else transition.perturbation.numpy(force=True)
        self._lowest[rows] = np.minimum(self._lowest[rows], delivered)
        self._highest[rows] = np.maximum(self._highest[rows], delivered)
        self._sums[rows] += delivered
        self._steps[rows] += 1

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(episode) for episode in range(len(self._steps))]

    def _row(self, episode: int) -> dict[str, Any]:
        lowest, highest = self._lowest[episode], self._highest[episode]
        largest = np.maximum(-lowest, highest) + 0.0
        means = self._sums[episode] / self._steps[episode] * self._scale
        listed = {name: places for name, places in self._sensors.items() if len(places) <= _MOST_LISTED}
        return {
            "max_errors": {
                name: float((largest * self._scale)[places].max()) for name, places in self._sensors.items()
            },
            "mean_errors": {name: [float(f"{mean:.5g}") for mean in means[places]] for name, places in listed.items()},
            "constant": bool((highest - lowest).max() <= _ROUNDING * largest.max()),
        }
