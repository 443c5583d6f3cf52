"""The one PPO (Schulman et al.), for any policy that can say how likely its recorded actions are."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from feint.base.errors import StepError
from feint.learning.adam import Adam, Differentiated, Gradients
from feint.learning.returns import Trajectories
from feint.learning.value import ValueNetwork

Evaluate: TypeAlias = Callable[..., tuple[Tensor, Tensor | float]]
"""Gives the log-probabilities of some steps' actions, and any further loss."""

_GAE_LAMBDA = 0.95
_CLIP_RANGE = 0.2
_MAX_LOG_RATIO = 5
_MAX_GRAD_NORM = 0.5


class PPO:
    """An update is `advantages` and then `improve`, on the steps of one `RolloutBuffer`.

    The critic shares no weights with the policy, and may be told more than the policy sees. It must be `ongoing`.
    """

    def __init__(
        self,
        policy: Iterable[Tensor],
        critic: ValueNetwork,
        rng: np.random.Generator,
        *,
        learning_rates: tuple[float, float],
        discount: float,
        epochs: int,
        minibatches: int,
    ) -> None:
        """`policy` are the weights to train. The rates, of the policy and the critic, may be set at any time."""
        self.critic = critic
        self.learning_rates = learning_rates
        self._for_policy = Adam(policy, _MAX_GRAD_NORM, eps=1e-5)
        self._for_critic = Adam(critic.parameters(), _MAX_GRAD_NORM, eps=1e-5)
        self.optimiser = nn.ModuleList([self._for_policy, self._for_critic])
        self._critic_gradients = self._for_critic.differentiated(self._critic_loss, traced=True)
        self._traced: dict[Evaluate, Differentiated] = {}
        self._rng = rng
        self._discount = discount
        self._epochs = epochs
        self._minibatches = minibatches

    def advantages(self, trajectories: Trajectories, features: Tensor, last_features: Tensor | None = None) -> Tensor:
        """[steps], by GAE, and standardised. The critic then learns from the same returns.

        `last_features` are of the stepper's next scene. Without them, an episode's last state stands in for that.
        """
        critic = self.critic
        if not critic.returns.count:
            critic.observe(features, trajectories.first_returns(self._discount, _GAE_LAMBDA))
        values = critic.values(features)
        last_values = None if last_features is None else critic.values(last_features)
        returns = trajectories.lambda_returns(values, self._discount, _GAE_LAMBDA, last_values)
        critic.observe(features, returns)
        for rows in self.minibatches(len(returns)):
            _, gradients = self._critic_gradients(features.index_select(0, rows), returns.index_select(0, rows))
            _descend(self._for_critic, gradients, self.learning_rates[1])
        advantages = returns - values
        return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

    def improve(self, evaluate: Evaluate, old_log_prob: Tensor, advantages: Tensor, *columns: Tensor) -> None:
        """`evaluate` is given the indices of some steps. Or it is given their rows of the `columns`, and is traced."""
        differentiated = self._for_policy.differentiated(partial(_policy_loss, evaluate), traced=bool(columns))
        if columns:
            differentiated = self._traced.setdefault(evaluate, differentiated)
        steps = (old_log_prob, advantages, *(columns or [torch.arange(len(advantages))]))
        for rows in self.minibatches(len(advantages)):
            _, gradients = differentiated(*(column.index_select(0, rows) for column in steps))
            _descend(self._for_policy, gradients, self.learning_rates[0])

    def minibatches(self, steps: int, epochs: int | None = None) -> Iterator[Tensor]:
        for _ in range(epochs or self._epochs):
            yield from torch.as_tensor(self._rng.permutation(steps)).chunk(self._minibatches)

    def _critic_loss(self, features: Tensor, returns: Tensor) -> dict[str, Tensor]:
        return {"value": self.critic.loss(self.critic(features), returns)}


def _policy_loss(evaluate: Evaluate, old_log_prob: Tensor, advantage: Tensor, *steps: Tensor) -> dict[str, Tensor]:
    log_prob, further_loss = evaluate(*steps)
    ratio = (log_prob - old_log_prob).clamp_max(_MAX_LOG_RATIO).exp()
    clipped = ratio.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
    return {"policy": further_loss - torch.minimum(ratio * advantage, clipped * advantage).mean()}


def _descend(optimiser: Adam, gradients: Gradients, learning_rate: float) -> None:
    if not optimiser.step(gradients, learning_rate):
        raise StepError("PPO diverged; lower `learning_rate`")
