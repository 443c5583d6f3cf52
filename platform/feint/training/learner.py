"""RLlib's learners of PPO and DQN, without the work that changes no weight."""

import math
from typing import Any

import torch
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

from feint.victims.rllib.internals import WithoutStepCounts


class _Lean(WithoutStepCounts):
    """Makes the same updates. RLlib clips each gradient and tests it twice for NaN, where one norm usually shows that
    none of that is needed. On a small network it costs more than the backward pass."""

    config: Any

    def postprocess_gradients(self, gradients_dict: dict[Any, Any]) -> dict[Any, Any]:
        gradients = [gradient for gradient in gradients_dict.values() if gradient is not None]
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))))
        self._finite = math.isfinite(norm)
        if norm < 0.99 * (self.config.grad_clip or math.inf):
            return gradients_dict
        return super().postprocess_gradients(gradients_dict)  # type: ignore[misc]

    def apply_gradients(self: Any, gradients_dict: dict[Any, Any]) -> None:
        if not self._finite:
            super().apply_gradients(gradients_dict)  # type: ignore[misc]
            return
        for parameter, gradient in gradients_dict.items():
            parameter.grad = gradient
        self.get_optimizer().step()


class LeanDQNLearner(_Lean, DQNTorchLearner):
    pass


class LeanPPOLearner(_Lean, PPOTorchLearner):
    pass
