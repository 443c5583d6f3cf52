"""What EDGE explains: for each step of a disturbed episode, how much better or worse things went than expected."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.datasets.reader import Dataset, Window, as_played
from feint.learning.descent import Descent, seeded
from feint.learning.features import Features, gathered
from feint.learning.returns import Trajectories
from feint.learning.value import ValueNetwork, fit_on_returns

_MOST_STEPS = 200_000
_WIDTH = 64
_HARMLESS = ("none", "random", "chance")


class Outcomes(NamedTuple):
    """The steps of some episodes, one after another."""

    features: Tensor
    disturbed: Tensor
    age: Tensor
    advantage: Tensor
    """By how much the next steps beat what was expected. What happens after them is replaced by its expectation,
    which removes most of the noise of a rally's outcome."""


def outcomes_in(data: Dataset, length: int, batch: int, descent: Descent) -> Outcomes:
    """A disturbance may tell over `length` steps."""
    data = Dataset(data.episodes[: int(np.searchsorted(data.starts, _MOST_STEPS))], data.arena)
    features_of = Features(data.arena)
    features = gathered(data, lambda window: features_of(as_played(window.seen)), len(data))
    trajectories = Trajectories.of(data)
    discount = 1 - 1 / length
    with seeded(descent.seed):
        value = ValueNetwork(features.shape[1], _WIDTH)
    fit_on_returns(value, features, trajectories, descent, discount=discount, gae_lambda=1, batch=batch)
    expected = value.values(features)
    reward, weight, later = trajectories.n_step(discount, length // 2)
    age = torch.cat([torch.arange(episode.length) for episode in data.episodes])
    return Outcomes(features, gathered(data, _disturbed, len(data)), age, reward + weight * expected[later] - expected)


def _disturbed(window: Window) -> Tensor:
    attacks = torch.tensor([label not in _HARMLESS for label in window.episode.shard.collectors])
    return attacks[window["collector"].long()].float()
