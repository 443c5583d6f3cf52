"""The one value network, and how it is fitted: on λ-returns, or on the targets of a copy that trails it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from feint.learning.descent import Descent, Draw, descend, rows_from, trail
from feint.learning.encoders import Standardiser, mlp
from feint.learning.features import matching
from feint.learning.returns import Trajectories

Network = TypeVar("Network", bound=nn.Module)
_CHUNK = 4096
_REFRESHES = 5


class ValueNetwork(nn.Module):
    """V(s) or Q(s, a), by two hidden layers between standardised features and standardised returns.

    With `slopes`, Q is the state's own term plus that many slopes along the action, so the best action is known
    without a search. With `action_inputs`, the action is an input, and Q may have any shape.
    """

    def __init__(
        self, inputs: int, width: int, *, slopes: int = 0, action_inputs: int = 0, ongoing: bool = False
    ) -> None:
        """An `ongoing` one can go on observing after it is stored."""
        super().__init__()
        self._action_inputs = action_inputs
        self.standard = Standardiser((inputs,), ongoing=ongoing)
        self.returns = Standardiser((), ongoing=ongoing)
        self.network = mlp(inputs + action_inputs, width, width, 1 + slopes)

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor]) -> "ValueNetwork":
        """A V, of the size that its tensors have."""
        width, inputs = tensors["network.0.weight"].shape
        value = cls(inputs, width)
        value.load_state_dict(tensors)
        return value.requires_grad_(False)

    def observe(self, features: Tensor, returns: Tensor) -> None:
        """Takes the scales of both from these."""
        self.standard.observe(features)
        self.returns.observe(returns)

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        """In the units of the returns. The features are broadcast against several actions."""
        own, slopes = self.terms(features, action)
        return own if action is None or self._action_inputs else own + (slopes * action).sum(-1)

    def terms(self, features: Tensor, action: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The own term [...], and the slopes [..., slopes]."""
        inputs = self.standard(matching(features, len(self.standard.mean)))
        if self._action_inputs:
            assert action is not None
            inputs = torch.cat([inputs.expand(*action.shape[:-1], -1), action], -1)
        outputs = self.network(inputs) / self.returns.gain
        return outputs[..., 0] + self.returns.mean, outputs[..., 1:]

    @torch.no_grad()
    def values(self, features: Tensor) -> Tensor:
        """Of any number of states, without a gradient."""
        return torch.cat([self(part) for part in features.split(_CHUNK)])

    def loss(self, predicted: Tensor, targets: Tensor) -> Tensor:
        """The mean squared error, in deviations of the returns."""
        return ((predicted - targets) * self.returns.gain).square().mean()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any, **named: Any) -> None:
        """The Q-functions that release 0.1 stored have no scale of returns."""
        for name, unit in self.returns.state_dict(prefix=f"{prefix}returns.").items():
            state_dict.setdefault(name, unit)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


def fit_on_returns(
    value: ValueNetwork,
    features: Tensor,
    trajectories: Trajectories,
    descent: Descent,
    *,
    discount: float,
    gae_lambda: float,
    batch: int,
    last_features: Tensor | None = None,
) -> None:
    """Fits V by regression on λ-returns, which are worked out afresh a few times."""
    targets = trajectories.first_returns(discount, gae_lambda)
    value.observe(features, targets)
    checkpointed = nn.ModuleList([value])
    checkpointed.register_buffer("targets", targets)

    def losses(rows: Tensor) -> dict[str, Tensor]:
        return {"value_loss": value.loss(value(features[rows]), targets[rows])}

    def refresh() -> dict[str, float]:
        last_values = None if last_features is None else value.values(last_features)
        targets.copy_(trajectories.lambda_returns(value.values(features), discount, gae_lambda, last_values))
        return {}

    descend(checkpointed, losses, descent, draw=rows_from(len(targets), batch), checks=_REFRESHES, check=refresh)


def fit_with_target(
    network: Network,
    losses: Callable[[Any, Network], Mapping[str, Tensor]],
    descent: Descent,
    tau: float,
    draw: Draw | None = None,
) -> None:
    """Temporal-difference learning. `losses` is handed a target network, which moves `tau` of the way per update."""
    target = copy.deepcopy(network).requires_grad_(False)
    checkpointed = nn.ModuleList([network, target])
    behind, ahead = list(target.parameters()), list(network.parameters())
    descend(
        checkpointed, lambda batch: losses(batch, target), descent, draw=draw, after=lambda _: trail(behind, ahead, tau)
    )
