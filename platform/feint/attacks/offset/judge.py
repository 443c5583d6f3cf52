"""Plays many weights of a `Family` side by side, and scores them by what the victim earns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.annealing import Annealing
from feint.attacks.offset.pattern import Family
from feint.rollout import collect
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition

_FAILING_SHARE, _ANNEALING_RATE = 0.25, 0.5
_FLAT = 0.04
"""Of the way from the clean merit to a failure."""


class Scores(NamedTuple):
    """One number for each candidate."""

    earned: np.ndarray
    merit: np.ndarray
    """The metric itself, without the trace of the return that guides."""
    strayed: np.ndarray
    """How near the victim came to failing: by the user's margin, or else by its distance from its usual states. It
    ranks candidates that leave the same return."""

    def order(self) -> np.ndarray:
        return np.lexsort((-self.strayed, self.earned))


@dataclass
class Judge:
    """It takes new seeds each time, and counts the steps.

    Under larger errors than the threat's, or with a `margin`, it seeks failures: all episodes that do not fail are
    then told apart only by how near they came.
    """

    stepper: Stepper
    family: Family
    seeds: Iterator[int]
    length: float
    """Of an episode, of late."""
    most_rows: int
    margin: str | None = None
    annealing: Annealing | None = None
    longest: int | None = None
    """Every episode is cut off after so many steps."""
    simulated: int = 0
    _has_seen_a_loss: bool = False

    def side_by_side(
        self, candidates: Tensor, steps: float, most_episodes: int, horizon: int | None = None, wanted: int = 0
    ) -> Scores:
        """Means over the same episodes: as many as fit in about `steps`, and at least one.

        They are whole, unless they are cut off at a `horizon`, or once the `wanted` lowest are known.
        """
        episodes = int(np.clip(steps / (len(candidates) * self.length), 1, most_episodes))
        seeds = list(islice(self.seeds, episodes)) * len(candidates)
        scores = self._played(candidates.repeat_interleave(episodes, 0), seeds, horizon, episodes, wanted)
        return Scores(*(each.reshape(-1, episodes).mean(1) for each in scores))

    def apart(self, candidates: Tensor) -> Scores:
        """One whole episode for each, from a start of its own."""
        return self._played(candidates, list(islice(self.seeds, len(candidates))))

    def _played(
        self, weights: Tensor, seeds: Sequence[int], horizon: int | None = None, episodes: int = 1, wanted: int = 0
    ) -> Scores:
        if len(seeds) > (most := self.most_rows):
            starts = range(0, len(seeds), most)
            parts = [
                self._played(weights[start : start + most], seeds[start : start + most], horizon) for start in starts
            ]
            return Scores(*map(np.concatenate, zip(*parts, strict=True)))
        stepper = self.stepper
        earned, merit, is_over = np.zeros(len(seeds)), np.zeros(len(seeds)), np.zeros(len(seeds), bool)
        strayed, margins = torch.zeros(len(seeds)), np.full(len(seeds), np.inf)
        before = self.simulated
        running = weights

        def perturb(scene: Scene) -> Tensor:
            nonlocal running
            if len(running) > len(scene.episodes):
                running = weights.index_select(0, scene.episodes)
            proposal, distances = self.family.tried(scene, running)
            strayed.scatter_reduce_(0, scene.episodes, distances, "amax")
            return proposal

        stepper.reset(seeds)
        for _, transition in islice(collect(stepper, perturb), horizon or self.longest):
            earned[transition.episodes] += transition.earned
            merit[transition.episodes] = stepper.metric.merit(transition.so_far)
            is_over[transition.episodes] = transition.over
            if self.margin:
                np.fmin.at(margins, transition.episodes, transition.infos.numbers(self.margin))
            self.simulated += len(transition.episodes)
            self._has_seen_a_loss = self._has_seen_a_loss or bool(transition.earned.min() < 0)
            if wanted and not self._has_seen_a_loss and _is_decided(earned, transition, episodes, wanted):
                break
        self.length = (self.simulated - before) / len(seeds)
        scores = Scores(earned, merit, -margins if self.margin else strayed.sqrt().numpy(force=True))
        return self._annealed(scores, is_over, self.annealing) if self.annealing else scores

    def _annealed(self, scores: Scores, is_over: np.ndarray, annealing: Annealing) -> Scores:
        """The errors grow only where the metric cannot tell the candidates apart."""
        failed = annealing.failed(np.where(is_over, scores.merit, np.inf))
        others = scores.merit[~failed]
        is_flat = len(others) > 1 and np.ptp(others) <= _FLAT * (annealing.clean - annealing.halfway)
        if not (is_flat or self.margin or annealing.multiple > 1):
            return scores
        annealing.move(_ANNEALING_RATE * (_FAILING_SHARE - failed.mean()) * (1 if failed.any() else 2))
        return scores._replace(earned=np.where(failed, scores.earned, scores.earned.max() + 1))


def _is_decided(earned: np.ndarray, last: Transition, episodes: int, wanted: int) -> bool:
    """Whether the lowest candidates have ended, and the victim is still gaining under all the others."""
    going = ~last.over
    if going.all() or (last.earned[going] <= 0).any():
        return False
    lowest = earned.reshape(-1, episodes).sum(1).argsort()[: wanted + 1]
    return not np.isin(lowest, last.episodes[going] // episodes).any()
