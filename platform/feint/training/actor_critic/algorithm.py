"""The loss, the learner and the batches that the three share."""

from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor, nn

from feint.training.actor_critic.fragments import retrace, rows_of
from feint.training.algorithm import BatchAlgorithm, Rows


def loss_of(module: Any, rows: Any, outputs: dict[str, Tensor]) -> Tensor:
    distribution = module.get_train_action_dist_cls().from_logits(outputs["action_dist_inputs"])
    values = outputs["embeddings"]
    advantage = retrace(rows, values, values, torch.ones_like(values), module.settings.gamma) - values
    gain = distribution.logp(rows["actions"]) * advantage.detach() + module.settings.entropy * distribution.entropy()
    return (0.5 * advantage.square() - gain)[rows["played"].bool()].mean()


class AdvantageLearner(TorchLearner):
    def optimiser(self, module: Any) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(module.parameters(), eps=1e-5)

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        module: nn.Module = self.module[module_id]
        self.register_optimizer(
            module_id=module_id,
            optimizer=self.optimiser(module),
            params=self.get_parameters(module),
            lr_or_lr_schedule=config.lr,
        )

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        return loss_of(self.module[module_id], batch, fwd_out)


class FragmentAlgorithm(BatchAlgorithm):
    def batches(self, pieces: list[Any]) -> list[Rows]:
        return [rows_of(pieces)]
