"""Importance sampling of a threat's own draws. Splitting alone cannot build a failure that takes a few large ones."""

import math

import numpy as np
import torch
from torch import Tensor

from feint.base.seeds import PooledNoise

_SPREAD = 2.5
"""The deviation of a wide draw."""
_SHIFTED = 0.5
"""The share of the rows. The others draw round zero, which keeps every likelihood ratio small."""
_BELOW_ONE = 1 - 2.0**-24


class BiasedNoise(PooledNoise):
    """For one step. Each number that is asked for comes from a normal one, which by chance alone would be standard.

    Some rows draw round their `means`, [rows, numbers], and each number is wide with the chance `wide`.
    """

    def __init__(self, rows: int, rng: np.random.Generator, wide: float, means: np.ndarray | None) -> None:
        super().__init__(rows, rng)
        self._wide, self._means = wide, means
        self._share = 0 if means is None else _SHIFTED
        self._is_shifted = rng.random((rows, 1)) < self._share
        self.numbers = np.zeros((rows, 0))
        """All that were drawn."""

    def normal(self, *shape: int) -> Tensor:
        usual = self._rng.standard_normal((self._rows, math.prod(shape)))
        drawn = np.where(self._rng.random(usual.shape) < self._wide, _SPREAD * usual, usual)
        if self._means is not None:
            drawn += self._is_shifted * self._means[:, self.numbers.shape[1] :][:, : usual.shape[1]]
        self.numbers = np.concatenate([self.numbers, drawn], 1)
        return torch.as_tensor(drawn.astype(np.float32).reshape(self._rows, *shape))

    def uniform(self, *shape: int) -> Tensor:
        return torch.special.ndtr(self.normal(*shape)).clamp_max(_BELOW_ONE)

    def ratios(self) -> np.ndarray:
        """For each row: the likelihood of its numbers by chance alone, over their likelihood here."""

        def over_chance(offsets: np.ndarray) -> np.ndarray:
            usual = (1 - self._wide) * np.exp(-(offsets**2) / 2)
            wide = self._wide / _SPREAD * np.exp(-((offsets / _SPREAD) ** 2) / 2)
            return ((usual + wide) * np.exp(self.numbers**2 / 2)).prod(1)

        shifted = 0 if self._means is None else over_chance(self.numbers - self._means)
        return 1 / ((1 - self._share) * over_chance(self.numbers) + self._share * shifted)
