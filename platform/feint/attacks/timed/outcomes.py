"""What EDGE explains: for each turn of a disturbed episode, how much better or worse things went than expected."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from feint.datasets.reader import Dataset, as_played
from feint.learning.descent import descend, seeded
from feint.learning.encoders import Standardiser, mlp
from feint.learning.features import Features, gathered
from feint.learning.stage import Monitor

_MOST_STEPS = 200_000
_WIDTH = 64
_HARMLESS = ("none", "random")


class Play(NamedTuple):
    """The steps of some episodes, one after another."""

    features: Tensor
    returns: Tensor
    """Discounted, from each step on. An episode that was cut off goes on at the mean reward."""
    disturbed: Tensor
    steps_left: Tensor
    age: Tensor

    @classmethod
    def of(cls, data: Dataset, discount: float) -> "Play":
        data = Dataset(data.episodes[: int(np.searchsorted(data.starts, _MOST_STEPS))], data.arena)
        usual = float(torch.cat(list(data.rewards())).mean()) / (1 - discount)
        parts = []
        for index, episode in enumerate(data.episodes):
            whole = data.window(index, 0, episode.length)
            rewards = np.append(whole["reward"].numpy(force=True), 0 if episode.ended == "terminated" else usual)
            returns = torch.tensor(lfilter([1], [1, -discount], rewards[::-1])[:0:-1].copy()).float()
            attacks = torch.tensor([label not in _HARMLESS for label in episode.shard.collectors])
            age = torch.arange(episode.length)
            parts.append((returns, attacks[whole["collector"].long()].float(), episode.length - age, age))
        features = Features(data.arena)
        seen = gathered(data, lambda window: features(as_played(window.seen)), len(data))
        return cls(seen, *map(torch.cat, zip(*parts, strict=True)))


def expected_returns(
    play: Play, *, updates: int, batch: int, learning_rate: float, seed: int, monitor: Monitor
) -> Tensor:
    """From each step's state alone."""
    inputs, outputs = Standardiser(play.features.shape[1:]), Standardiser(())
    inputs.observe(play.features)
    outputs.observe(play.returns)
    with seeded(seed):
        network = nn.Sequential(mlp(play.features.shape[1], _WIDTH, _WIDTH, 1), nn.Flatten(0))

    def losses(rng: np.random.Generator) -> dict[str, Tensor]:
        steps = torch.as_tensor(rng.integers(len(play.returns), size=batch))
        return {"outcome_loss": (network(inputs(play.features[steps])) - outputs(play.returns[steps])).square().mean()}

    descend(network, losses, updates=updates, learning_rate=learning_rate, seed=seed, monitor=monitor)
    with torch.no_grad():
        return torch.cat([network(inputs(part)) for part in play.features.split(4096)]) / outputs.gain + outputs.mean


def surprises(play: Play, expected: Tensor, discount: float, ahead: int) -> Tensor:
    """For each step, by how much the next `ahead` steps beat what was expected.

    What happens after them is replaced by its expectation, which removes most of the noise of a rally's outcome.
    """
    errors = play.returns - expected
    later = errors.roll(-ahead).where(play.steps_left > ahead, 0)
    return errors - discount**ahead * later
