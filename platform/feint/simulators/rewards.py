"""Keeps a return in the task's own units, whatever the wrappers round the task do to its rewards."""

from typing import Any

import gymnasium
import numpy as np


class Meter:
    """Stands in for one layer's `step`, so it counts also where a wrapper goes round the layers between."""

    def __init__(self, layer: gymnasium.Env) -> None:
        self._step = layer.step
        self._earned: float | None = None

    @classmethod
    def on(cls, layer: Any) -> "Meter":
        if not isinstance(layer.step, cls):
            layer.step = cls(layer)
        return layer.step

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outcome = self._step(*arguments, **keywords)
        reward = np.asarray(outcome[1])
        # A vector of rewards means nothing until a wrapper has weighed it.
        if reward.size == 1:
            self._earned = (self._earned or 0.0) + reward.item()
        return outcome

    def collect(self) -> float | None:
        """The sum since the last call, if the layer has paid."""
        earned = self._earned
        self._earned = None
        return earned


class BatchMeter(Meter):
    """Of a vector environment, whose rewards are an array or a tensor."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outcome: Any = self._step(*arguments, **keywords)
        # The sum is a copy, which a wrapper cannot scale in place.
        self._earned = (0.0 if self._earned is None else self._earned) + outcome[1]
        return outcome


class OwnRewards(gymnasium.RewardWrapper):
    """Pays what the meter further in has counted."""

    def __init__(self, env: gymnasium.Env, meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter
        self.corrected = False
        """Whether the wrappers between have ever paid something else."""

    def step(self, action: Any) -> Any:
        self._meter.collect()
        return super().step(action)

    def reward(self, reward: Any) -> Any:
        earned = self._meter.collect()
        if earned is None:
            return reward
        self.corrected = self.corrected or bool(abs(earned - reward) > 1e-5 * (1 + abs(earned)))
        return earned
