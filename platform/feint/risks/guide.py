"""Learns, from the trees that splitting grows, which states lead to a failure and which draws lead on towards one."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from feint.learning.descent import Descent, descend, rows_from, seeded
from feint.learning.encoders import mlp
from feint.learning.value import ValueNetwork
from feint.risks.ways import with_new_ways

ENDED, FAILED = -1, -2
_WIDTH, _BATCH, _UPDATES, _LEARNING_RATE = 48, 512, 500, 0.01
_SWEEPS, _LAMBDA = 5, 0.9
_LEAST = 0.01
"""Of the probability of failure: a smaller chance is as good as none."""
_MOST_SURPRISE = 3
"""The logarithm of a target over its prediction, past which its pull no longer grows."""
_HELD_OUT = 5
"""One move in so many."""
_BOLDNESS, _LONGEST_SHIFT = 1.5, 5
"""Shifts are learned too short, since the pull of the largest steps is cut. The second is in deviations."""


class Tree(NamedTuple):
    """The states of one run of splitting, and its moves from one to the next, in the order of time."""

    features: np.ndarray
    """[states, numbers]"""
    sources: np.ndarray
    targets: np.ndarray
    """The state before and after each move. A target may be `ENDED` or `FAILED`."""
    draws: np.ndarray
    """[moves, numbers]: the normal numbers behind the threat's part in each."""
    ratios: np.ndarray
    """Their likelihood ratios."""
    bounds: np.ndarray
    """Where the moves of each step begin, and where the last ones end."""
    ends: np.ndarray
    """[failures, numbers]: the deviations of the state before each."""

    def chances(self, predicted: np.ndarray) -> np.ndarray:
        """Of failure: the λ-return of each state. One that was dropped has only its prediction."""
        returns = predicted.copy()
        handed_back = np.append(predicted, [1.0, 0.0])
        for start, stop in reversed(list(pairwise(self.bounds))):
            sources, ratios = self.sources[start:stop], self.ratios[start:stop]
            first = np.flatnonzero(np.diff(sources, prepend=-1))
            sums = np.add.reduceat(ratios * handed_back[self.targets[start:stop]], first)
            states = sources[first]
            returns[states] = sums / np.diff(first, append=len(sources))
            handed_back[states] += _LAMBDA * (returns[states] - predicted[states])
        return returns


class Guide(nn.Module):
    """Its `value` is the logarithm of a state's chance of failure."""

    ways: Tensor

    def __init__(self, inputs: int, draws: int, ways: Tensor) -> None:
        super().__init__()
        self.register_buffer("ways", ways)
        self.value = ValueNetwork(inputs, _WIDTH)
        self.shift = mlp(inputs, _WIDTH, _WIDTH, draws) if draws else None

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor]) -> Self:
        guide = cls(len(tensors["value.standard.mean"]), len(tensors.get("shift.4.bias", ())), tensors["ways"])
        guide.load_state_dict(tensors)
        return guide

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self.value.values(torch.as_tensor(features)).numpy(force=True)

    @torch.no_grad()
    def means(self, features: np.ndarray) -> np.ndarray | None:
        """Of the next step's draws, in the episodes that go on to fail."""
        if self.shift is None:
            return None
        means = self.shift(self.value.standard(torch.as_tensor(features)))
        return means.renorm(2, 0, _LONGEST_SHIFT).double().numpy(force=True)


def fit_guide(trees: Sequence[Tree], probability: float, earlier: Guide | None) -> Guide:
    """`probability` is a rough one, of failure."""
    descent = Descent(_UPDATES, _LEARNING_RATE, seed=len(trees))
    ends = np.concatenate([tree.ends for tree in trees])
    ways = with_new_ways(earlier.ways.numpy(force=True) if earlier else ends[:0], ends)
    with seeded(descent.seed):
        guide = Guide(ends.shape[1], trees[0].draws.shape[1], torch.as_tensor(ways))
    least = _LEAST * probability
    if earlier:
        guide.value = earlier.value
    else:
        features = torch.cat([torch.as_tensor(tree.features) for tree in trees])
        guide.value.observe(features, torch.tensor([math.log(least), math.log(least) / 2]))
    _fit_value(guide, trees, least, earlier is not None, descent)
    if guide.shift:
        _fit_shift(guide, guide.shift, trees, descent)
    return guide


def _fit_value(guide: Guide, trees: Sequence[Tree], least: float, was_fitted: bool, descent: Descent) -> None:
    """By TD(λ). The loss is least at the logarithm of the targets' mean, and every scale of chance counts alike."""
    played = [np.unique(tree.sources) for tree in trees]
    inputs = torch.cat([torch.as_tensor(tree.features[states]) for tree, states in zip(trees, played, strict=True)])
    targets = torch.zeros(len(inputs))

    def refresh(is_fitted: bool) -> None:
        found = []
        for tree, states in zip(trees, played, strict=True):
            scores = guide.scores(tree.features).clip(max=0) if is_fitted else np.full(len(tree.features), -np.inf)
            found.append(tree.chances(np.exp(scores, dtype=float))[states])
        targets.copy_(torch.as_tensor(np.log(np.concatenate(found) + least)))

    def losses(rows: Tensor) -> dict[str, Tensor]:
        predicted = guide.value(inputs[rows])
        surprise = (targets[rows] - predicted.detach()).clamp(max=_MOST_SURPRISE).exp()
        return {"value_loss": ((1 - surprise) * predicted).mean()}

    def after(update: int) -> None:
        if update < descent.updates and update % (descent.updates // _SWEEPS) == 0:
            refresh(True)

    refresh(was_fitted)
    descend(guide.value, losses, descent, draw=rows_from(len(inputs), _BATCH), after=after)


def _fit_shift(guide: Guide, shift: nn.Sequential, trees: Sequence[Tree], descent: Descent) -> None:
    """By cross-entropy, where a move counts by how much it has raised the chance of failure.

    Moves that were held out then scale it, so a shift that was fitted to noise comes to nothing.
    """
    columns = []
    for tree in trees:
        scores = np.append(guide.scores(tree.features).clip(max=0), [0, -np.inf])
        gains = np.exp((scores[tree.targets] - scores[tree.sources]).clip(max=_MOST_SURPRISE + 1))
        columns.append((tree.features[tree.sources], tree.draws, gains, tree.ratios))
    features, draws, gains, ratios = (
        torch.as_tensor(np.concatenate(own)).float() for own in zip(*columns, strict=True)
    )
    inputs, last = guide.value.standard(features), shift[-1].parameters
    held_out = torch.arange(len(inputs)) % _HELD_OUT == 0
    fitted_on = torch.arange(len(inputs))[~held_out | (len(inputs) == 1)]

    def terms(rows: Tensor) -> tuple[Tensor, Tensor]:
        """The draws have a mean of zero, so taking 1 from the gains changes only the noise."""
        means = shift(inputs[rows])
        along = ratios[rows] * (gains[rows] - 1) * (means * draws[rows]).sum(1)
        return along.mean(), (ratios[rows] * gains[rows] * (means * means).sum(1)).mean()

    def losses(rows: Tensor) -> dict[str, Tensor]:
        along, square = terms(rows)
        return {"shift_loss": square / 2 - along}

    for weights in last():
        weights.data.zero_()
    descend(shift, losses, descent, draw=lambda rng: fitted_on[rng.integers(len(fitted_on), size=_BATCH)])
    with torch.no_grad():
        along, square = terms(held_out)
        for weights in last():
            weights.mul_(_BOLDNESS * (along / square).nan_to_num().clamp(0, 1))
