"""What failures have in common: the parameters and the parts in which they differ from other episodes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from feint.rollout.stepper import Stepper, Transition

_RECENT, _FEWEST_RECENT = 0.1, 5
"""The share of an episode that counts as shortly before its end, and the fewest steps."""
_SIZE = "size of "
_CLEAR, _LEAST_SHIFT = 3.5, 0.1
"""In standard errors, and in shares of all episodes."""
_MOST_CAUSES = 5


class Traits:
    """For each running episode: its parameters, and how hard each element that varies has lately pressed one way."""

    def __init__(self, stepper: Stepper, horizon: int) -> None:
        assert stepper.channel
        self._channel = channel = stepper.channel
        self._decay = 1 - 1 / max(_RECENT * horizon, _FEWEST_RECENT)
        self._recent = torch.zeros(stepper.running, len(channel.surface.scale), dtype=torch.float64)
        self._parameters = list(channel.parameters(self._recent[:1], np.zeros(1, int)))
        self._first = np.full((stepper.running, len(self._parameters)), np.nan)
        self._places = {name: own for name, own in channel.places.items() if name not in self._parameters}
        self._age = 0
        self.names = [*self._parameters, *(_SIZE + name for name in self._places)]

    def record(self, step: Transition) -> None:
        if step.perturbation is not None:
            self._recent = self._recent.mul_(self._decay).add_(step.perturbation)
            if np.isnan(self._first).any():
                values = self._channel.parameters(step.perturbation, np.full(len(self._first), self._age))
                now = np.column_stack([values[name].numpy(force=True) for name in self._parameters])
                self._first = np.where(np.isnan(self._first), now, self._first)
        self._age += 1

    def keep(self, rows: np.ndarray) -> None:
        self._recent, self._first = self._recent[rows], self._first[rows]

    def of(self, rows: np.ndarray) -> np.ndarray:
        """[rows, names]"""
        recent = self._recent[rows].numpy(force=True)
        sizes = (np.linalg.norm(recent[:, own], axis=1) for own in self._places.values())
        return np.column_stack([self._first[rows], *sizes])


def causes(failing: Sequence[Mapping[str, float]], usual: Sequence[Mapping[str, float]], worth: float) -> list[str]:
    """From the traits of some failures, which are `worth` so many independent ones, and of episodes by chance."""
    found = []
    for name in failing[0] if failing and usual else ():
        ours, theirs = (np.array([each[name] for each in group]) for group in (failing, usual))
        ours, theirs = ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]
        if not len(ours) or not len(theirs):
            continue
        shift = np.sign(ours[:, None] - theirs).mean() / 2
        error = math.sqrt((1 / min(worth, len(ours)) + 1 / len(theirs)) / 12)
        if abs(shift) > max(_CLEAR * error, _LEAST_SHIFT) and (shift > 0 or not name.startswith(_SIZE)):
            found.append((abs(shift), _in_words(name, ours, theirs, shift)))
    return [words for _, words in sorted(found, reverse=True)[:_MOST_CAUSES]]


def _in_words(name: str, ours: np.ndarray, theirs: np.ndarray, shift: float) -> str:
    if name.startswith(_SIZE):
        share = min((theirs < np.median(ours)).mean(), 0.99)
        return f"{name.removeprefix(_SIZE)} is larger before a typical failure than in {share:.0%} of episodes"
    failing, usual = ("{:.3g} to {:.3g}".format(*np.quantile(values, [0.1, 0.9])) for values in (ours, theirs))
    return f"{name} is {'high' if shift > 0 else 'low'}: {failing} in 8 of 10 failures, and {usual} by chance"
