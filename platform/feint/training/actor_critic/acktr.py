"""ACKTR (Wu et al., 2017)."""

from typing import Any

import torch
from torch import Tensor

from feint.training.actor_critic.algorithm import AdvantageLearner
from feint.training.actor_critic.kfac import KFAC


class ACKTRLearner(AdvantageLearner):
    def optimiser(self, module: Any) -> KFAC:
        return KFAC(module, module.settings.trust, module.settings.damping)

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        """The Fisher information is that of the network's own draws. The critic counts as a Gaussian of deviation 1."""
        actions = self.module[module_id].get_train_action_dist_cls().from_logits(fwd_out["action_dist_inputs"])
        values = fwd_out["embeddings"]
        self.get_optimizer().observe(actions.logp(actions.sample().detach()) + values * torch.randn_like(values))
        return super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
