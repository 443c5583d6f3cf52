"""ACER (Wang et al., 2017), for discrete actions."""

import copy
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from feint.learning.descent import trail
from feint.training.actor_critic.algorithm import AdvantageLearner
from feint.training.actor_critic.fragments import retrace, rows_of
from feint.training.algorithm import BatchAlgorithm, Rows

_TINY, _AVERAGING = 1e-6, 0.01


def within_trust(direction: Tensor, chances: Tensor, average: Tensor, trust: float) -> Tensor:
    """The nearest direction, in probabilities, along which KL(average ‖ policy) grows by at most `trust`."""
    slope = -average / (chances + _TINY)
    excess = ((slope * direction).sum(-1, True) - trust) / slope.square().sum(-1, True)
    return direction - excess.clamp_min(0) * slope


class ACERLearner(AdvantageLearner):
    _average: nn.Module | None = None

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        policy, acer = self.module[module_id].policy, self.module[module_id].settings
        self._average = self._average or copy.deepcopy(policy)
        trail(self._average.parameters(), policy.parameters(), _AVERAGING)
        chances = fwd_out["action_dist_inputs"].softmax(-1)
        values = fwd_out["embeddings"]
        played = nn.functional.one_hot(batch["actions"].long(), chances.shape[-1])
        q = (fwd_out["q"] * played).sum(-1)
        with torch.no_grad():
            ratios = chances / (batch["behaviour"].softmax(-1) + _TINY)
            ratio = (ratios * played).sum(-1)
            target = retrace(batch, values, q, ratio.clamp_max(1), acer.gamma)
            # Eq. 9, as a gradient with respect to the probabilities: the truncated term, its correction, the entropy.
            truncated = (
                (ratio.clamp_max(acer.truncation) * (target - values)).unsqueeze(-1) * played / (chances + _TINY)
            )
            correction = (1 - acer.truncation / (ratios + _TINY)).clamp_min(0) * (fwd_out["q"] - values.unsqueeze(-1))
            direction = truncated + correction - acer.entropy * (1 + (chances + _TINY).log())
            average = self._average(batch["obs"].float()).actions.logits.softmax(-1)
            direction = within_trust(direction, chances, average, acer.trust)
        return (0.25 * (target - q).square() - (chances * direction).sum(-1))[batch["played"].bool()].mean()


class ACERAlgorithm(BatchAlgorithm):
    def setup(self, config: Any) -> None:
        super().setup(config)
        self._rng = np.random.default_rng(config.seed)
        self._kept: deque[Rows] = deque(maxlen=-(-self.settings.buffer // config.total_train_batch_size))

    def batches(self, pieces: list[Any]) -> list[Rows]:
        self._kept.append(rows_of(pieces))
        replayed = self._rng.integers(len(self._kept), size=self.settings.replays)
        return [self._kept[index] for index in (-1, *replayed)]
