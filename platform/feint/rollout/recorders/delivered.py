"""The recorder of all that was delivered in some episodes, which it says in words."""

import numpy as np
import torch
from torch import Tensor

from feint.rollout.stepper import Transition
from feint.threat.channels.base import OpenChannel


class Delivered:
    def __init__(self, places: range, channel: OpenChannel) -> None:
        """`places` are in the batch's list of seeds."""
        self._places, self._channel = places, channel
        self._nothing = torch.zeros(len(channel.surface.scale), dtype=torch.float64)
        self._steps: list[tuple[np.ndarray, Tensor]] = []

    def record(self, transition: Transition, attack_seconds: float) -> None:
        start, stop = transition.episodes.searchsorted([self._places.start, self._places.stop])
        delivered = transition.perturbation
        kept = self._nothing.expand(stop - start, -1) if delivered is None else delivered[start:stop].double().clone()
        self._steps.append((transition.episodes[start:stop], kept))

    def in_words(self, place: int) -> str:
        """The elements that acted in one episode, in their own units."""
        rows = [kept[int(episodes.searchsorted(place))] for episodes, kept in self._steps if place in episodes]
        perturbations = torch.stack(rows)
        acted = perturbations.any(0).numpy(force=True)
        idle = [name for name, places in self._channel.places.items() if not acted[places].any()]
        told = [words for name, words in self._channel.in_words(perturbations).items() if name not in idle]
        return " and ".join(told) if len(told) < 3 else f"{', '.join(told[:-1])}, and {told[-1]}"
