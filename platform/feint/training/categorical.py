"""Learning a distribution of returns on fixed atoms (Bellemare et al., 2017), from prioritised replay."""

from typing import Any

import torch
from ray.rllib.algorithms.dqn.dqn_learner import DQNLearner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from feint.training.modules import Batch, OffPolicyModule


def projected(chances: Tensor, support: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """The distribution of reward + discount · Z on the same atoms: each moved atom is shared by its two neighbours."""
    moved = (reward.unsqueeze(-1) + discount.unsqueeze(-1) * support).clamp(support[0], support[-1])
    place = (moved - support[0]) / (support[1] - support[0])
    below = place.floor().clamp_max(len(support) - 2)
    upper = chances * (place - below)
    return (
        torch.zeros_like(chances)
        .scatter_add(-1, below.long(), chances - upper)
        .scatter_add(-1, below.long() + 1, upper)
    )


class CategoricalModule(OffPolicyModule):
    """Its policy's `predictions` are the `log_chances` of the played action, the `later` chances, and any
    `actor_loss`."""

    @torch.no_grad()
    def _forward_exploration(self, batch: Batch, **keywords: Any) -> Batch:
        return {"actions": self.policy.exploring(batch["obs"])}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        return self.policy.predictions(batch, self.target)


class CategoricalLearner(DQNLearner, TorchLearner):
    def build(self) -> None:
        super().build()
        self.losses: list[tuple[Tensor, Tensor]] = []
        """The replay's slots that it has learned from, and the loss of each."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        discount = config.gamma ** batch["n_step"].float() * (1 - batch["terminateds"].float())
        target = projected(fwd_out["later"], self.module[module_id].policy.support, batch["rewards"], discount)
        losses = (torch.xlogy(target, target) - target * fwd_out["log_chances"]).sum(-1)
        if self.module[module_id].settings.priority:
            self.losses.append((batch["slots"], losses.detach()))
        return (batch["weights"] * losses).mean() + fwd_out.get("actor_loss", 0)
