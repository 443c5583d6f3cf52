"""The one PPO (Schulman et al.), for any policy that can say how likely its recorded actions are."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from feint.base.errors import StepError
from feint.learning.returns import Trajectories
from feint.learning.value import ValueNetwork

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
        groups = [{"params": list(weights)} for weights in (policy, critic.parameters())]
        self.optimiser = torch.optim.Adam(groups, eps=1e-5, fused=True)
        self._rng = rng
        self._discount = discount
        self._epochs = epochs
        self._minibatches = minibatches

    @torch.enable_grad()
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
            self._descend(critic.loss(critic(features[rows]), returns[rows]))
        advantages = returns - values
        return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

    @torch.enable_grad()
    def improve(
        self, evaluate: Callable[[Tensor], tuple[Tensor, Tensor | float]], old_log_prob: Tensor, advantages: Tensor
    ) -> None:
        """For the steps with these indices, `evaluate` gives the actions' log-probabilities, and any further loss."""
        for rows in self.minibatches(len(advantages)):
            log_prob, further_loss = evaluate(rows)
            ratio = (log_prob - old_log_prob[rows]).clamp_max(_MAX_LOG_RATIO).exp()
            clipped = ratio.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
            advantage = advantages[rows]
            self._descend(further_loss - torch.minimum(ratio * advantage, clipped * advantage).mean())

    def minibatches(self, steps: int, epochs: int | None = None) -> Iterator[Tensor]:
        for _ in range(epochs or self._epochs):
            yield from torch.as_tensor(self._rng.permutation(steps)).chunk(self._minibatches)

    def _descend(self, loss: Tensor) -> None:
        """Only the weights that the loss depends on have a gradient, so only those move."""
        weights = []
        for group, rate in zip(self.optimiser.param_groups, self.learning_rates, strict=True):
            group["lr"] = rate
            weights += group["params"]
        self.optimiser.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(weights, _MAX_GRAD_NORM, foreach=True).isfinite():
            raise StepError("PPO diverged; lower `learning_rate`")
        self.optimiser.step()
