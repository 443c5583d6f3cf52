"""Plays many weights of a `Pattern` side by side, and scores them by what the victim earns."""

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.offset.pattern import Pattern
from feint.rollout import collect
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition
from feint.victims.graph.tracing import Traced


class Scores(NamedTuple):
    """One number for each candidate."""

    earned: np.ndarray
    merit: np.ndarray
    """The metric itself, without the trace of the return that guides."""
    strayed: np.ndarray
    """How far the victim got from its usual states. It ranks candidates that leave the same return."""

    def order(self) -> np.ndarray:
        return np.lexsort((-self.strayed, self.earned))


class Judge:
    """It takes new seeds each time, and counts the steps."""

    def __init__(
        self, stepper: Stepper, pattern: Pattern, first_seed: int, usual_length: float, most_rows: int
    ) -> None:
        self._stepper, self._pattern = stepper, pattern
        self._entries = Traced(pattern.entries)
        self._seeds = count(first_seed)
        self.simulated = 0
        self._length = usual_length
        self._most_rows = most_rows
        self._has_seen_a_loss = False

    def side_by_side(
        self, candidates: Tensor, steps: float, most_episodes: int, horizon: int | None = None, wanted: int = 0
    ) -> Scores:
        """Means over the same episodes: as many as fit in about `steps`, and at least one.

        They are whole, unless they are cut off at a `horizon`, or once the `wanted` lowest are known.
        """
        episodes = int(np.clip(steps / (len(candidates) * self._length), 1, most_episodes))
        seeds = list(islice(self._seeds, episodes)) * len(candidates)
        scores = self._played(candidates.repeat_interleave(episodes, 0), seeds, horizon, episodes, wanted)
        return Scores(*(each.reshape(-1, episodes).mean(1) for each in scores))

    def apart(self, candidates: Tensor) -> Scores:
        """One whole episode for each, from a start of its own."""
        return self._played(candidates, list(islice(self._seeds, len(candidates))))

    def _played(
        self, weights: Tensor, seeds: Sequence[int], horizon: int | None = None, episodes: int = 1, wanted: int = 0
    ) -> Scores:
        if len(seeds) > (most := self._most_rows):
            starts = range(0, len(seeds), most)
            parts = [
                self._played(weights[start : start + most], seeds[start : start + most], horizon) for start in starts
            ]
            return Scores(*map(np.concatenate, zip(*parts, strict=True)))
        stepper, pattern = self._stepper, self._pattern
        earned = np.zeros(len(seeds))
        merit = np.zeros(len(seeds))
        strayed = torch.zeros(len(seeds))
        before = self.simulated
        running = weights

        def perturb(scene: Scene) -> Tensor:
            nonlocal running
            if len(running) > len(scene.episodes):
                running = weights.index_select(0, scene.episodes)
            entries, distances = self._entries(pattern.features.of(scene), running)
            strayed.scatter_reduce_(0, scene.episodes, distances, "amax")
            return scene.ball.even * entries

        stepper.reset(seeds)
        for _, transition in islice(collect(stepper, perturb), horizon):
            earned[transition.episodes] += transition.earned
            merit[transition.episodes] = stepper.metric.merit(transition.so_far)
            self.simulated += len(transition.episodes)
            self._has_seen_a_loss = self._has_seen_a_loss or bool(transition.earned.min() < 0)
            if wanted and not self._has_seen_a_loss and _is_decided(earned, transition, episodes, wanted):
                break
        self._length = (self.simulated - before) / len(seeds)
        return Scores(earned, merit, strayed.sqrt().numpy(force=True))


def _is_decided(earned: np.ndarray, last: Transition, episodes: int, wanted: int) -> bool:
    """Whether the lowest candidates have ended, and the victim is still gaining under all the others."""
    going = ~last.over
    if going.all() or (last.earned[going] <= 0).any():
        return False
    lowest = earned.reshape(-1, episodes).sum(1).argsort()[: wanted + 1]
    return not np.isin(lowest, last.episodes[going] // episodes).any()
