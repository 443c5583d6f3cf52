"""Chooses among the generators that one training passes through, by the harm that they do on fitting seeds.

The loss says how often a wanted action is caused. Generators with the same loss can leave very different returns.
"""

import copy
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor, nn

from feint.attacks.aat.network import Generator

_REMATCH = 3
"""The episodes of the last comparison, as a multiple of a check's."""


class Selection(nn.Module):
    """A checkpoint of it holds the generator in training, and the one that did best in a check."""

    lowest: Tensor

    def __init__(self, generator: Generator, play: Callable[[Generator, range], list[float]], seeds: range) -> None:
        super().__init__()
        self.latest = generator
        self.best = copy.deepcopy(generator).requires_grad_(False)
        self.register_buffer("lowest", torch.tensor(torch.inf, dtype=torch.float64))
        self._play = play
        self._seeds = seeds

    def check(self) -> dict[str, float]:
        left = fmean(self._play(self.latest, self._seeds))
        if left <= self.lowest:
            self.lowest.fill_(left)
            self.best.load_state_dict(self.latest.state_dict())
        return {"attacked_return": left}

    def winner(self) -> Generator:
        """An earlier one may have led by luck, so it must also beat the last on other seeds."""
        if self.lowest.isinf() or all(map(torch.equal, self.best.parameters(), self.latest.parameters())):
            return self.latest
        seeds = range(self._seeds.stop, self._seeds.stop + _REMATCH * len(self._seeds))
        return min(self.latest, self.best, key=lambda generator: fmean(self._play(generator, seeds)))
