"""Rainbow's RLModule."""

from typing import Any

import torch
from torch import Tensor

from feint.training.modules import Batch, OffPolicyModule


class RainbowModule(OffPolicyModule):
    @torch.no_grad()
    def _forward_exploration(self, batch: Batch, **keywords: Any) -> Batch:
        return {"actions": self.policy.q_values(batch["obs"], noisy=True).argmax(-1)}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        played = _of_action(self.policy.log_chances(batch["obs"], noisy=True), batch["actions"])
        with torch.no_grad():
            best = self.policy.q_values(batch["new_obs"]).argmax(-1)
            later = _of_action(self.target.log_chances(batch["new_obs"], noisy=True), best).exp()
        return {"log_chances": played, "later": later}


def _of_action(distributions: Tensor, actions: Tensor) -> Tensor:
    return distributions.take_along_dim(actions.long().view(-1, 1, 1), 1).squeeze(1)
