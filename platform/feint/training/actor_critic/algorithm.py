"""The configuration, the training step and the learner that the three share."""

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.policy.sample_batch import SampleBatch
from torch import Tensor, nn

from feint.training.actor_critic.fragments import advantage_loss, rows_of
from feint.training.modules import ActorCriticModule
from feint.training.sampling import STEPS, sampled, steps_of


def loss_of(module: Any, rows: Any, outputs: dict[str, Tensor]) -> Tensor:
    distribution = module.get_train_action_dist_cls().from_logits(outputs["action_dist_inputs"])
    return advantage_loss(rows, distribution, outputs["embeddings"], module.settings.gamma, module.settings.entropy)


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


class FragmentConfig(AlgorithmConfig):
    def get_default_rl_module_spec(self) -> Any:
        return RLModuleSpec(ActorCriticModule)

    def get_default_learner_class(self) -> Any:
        return AdvantageLearner


class FragmentAlgorithm(Algorithm):
    @classmethod
    def get_default_config(cls) -> FragmentConfig:
        return FragmentConfig(cls)

    def batches(self, fresh: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        return [fresh]

    def training_step(self) -> None:
        for rows in self.batches(rows_of(sampled(self))):
            self.learner_group.update(batch=SampleBatch(rows).as_multi_agent(), timesteps={STEPS: steps_of(self)})
        self.env_runner_group.sync_weights(from_worker_or_learner_group=self.learner_group, inference_only=True)
