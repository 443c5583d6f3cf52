"""D4PG's RLModule."""

from typing import Any

import torch

from feint.learning.descent import frozen
from feint.training.modules import Batch, OffPolicyModule


class D4PGModule(OffPolicyModule):
    @torch.no_grad()
    def _forward_exploration(self, batch: Batch, **keywords: Any) -> Batch:
        policy = self.policy
        greedy = policy.actor(policy.features(batch["obs"])).tanh()
        explored = (greedy + self.settings.noise * torch.randn_like(greedy)).clamp(-1, 1)
        return {"actions": policy.low + (explored + 1) / 2 * (policy.high - policy.low)}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        policy, target = self.policy, self.target
        features = policy.features(batch["obs"])
        played = 2 * (batch["actions"] - policy.low) / (policy.high - policy.low) - 1
        with torch.no_grad():
            later = target.critic(target.proposal(target.features(batch["new_obs"]))).softmax(-1)
        value = frozen(policy.critic, policy.proposal(features.detach())).softmax(-1) @ policy.support
        return {
            "log_chances": policy.critic(torch.cat([features, played], -1)).log_softmax(-1),
            "later": later,
            "actor_loss": -value.mean(),
        }
