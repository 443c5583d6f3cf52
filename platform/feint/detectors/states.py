"""The recorder that keeps a fair sample of each episode's states."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from feint.base import heartbeat
from feint.base.seeds import Stream
from feint.rollout.stepper import Transition

Score = Callable[[Tensor], Tensor]
"""From raw observations to [batch]. Higher is more suspect."""
_CHUNK = 32


class States:
    """At most `count` steps of each episode, each step as likely as any other. Under attack, only perturbed ones."""

    def __init__(self, seeds: Sequence[int], count: int, attacked: bool) -> None:
        self._count, self._attacked = count, attacked
        self._rngs = [np.random.default_rng([Stream.SAMPLE, seed]) for seed in seeds]
        self._met = np.zeros(len(seeds), int)
        self.kept: list[dict[int, tuple[Tensor, Tensor]]] = [{} for _ in seeds]
        """Each as it was delivered, and as the environment gave it."""

    def record(self, transition: Transition, attack_seconds: float) -> None:
        for row, episode in enumerate(transition.episodes):
            if self._attacked and not transition.norm[row]:
                continue
            met = self._met[episode]
            self._met[episode] = self._met[episode] + 1
            place = met if met < self._count else self._rngs[episode].integers(met + 1)
            if place < self._count:
                self.kept[episode][place] = transition.delivered[row].clone(), transition.clean[row].clone()

    def scores(self, score: Score, episode: int, unperturbed: bool = False) -> list[float]:
        states = [pair[unperturbed] for pair in self.kept[episode].values()]
        found = []
        for start in range(0, len(states), _CHUNK):
            with torch.no_grad():
                found += score(torch.stack(states[start : start + _CHUNK])).tolist()
            heartbeat.beat()
        return found
