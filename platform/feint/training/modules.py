"""RLlib modules round a `Policy`, which takes raw observations and acts in the environment's own units."""

from typing import Any

import torch
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.apis import QNetAPI, TargetNetworkAPI, ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from feint.base.devices import moved
from feint.training.base import Training
from feint.victims.actions import Actions, Continuous

Batch = dict[str, Any]


def with_module(config: Any, module: type, learner: type, training: Training) -> Any:
    config.rl_module(rl_module_spec=RLModuleSpec(module), model_config={"training": training})
    return config.learners(learner_class=learner).environment(normalize_actions=False, clip_actions=True)


class PolicyModule(TorchRLModule):
    def setup(self) -> None:
        self.settings = self.model_config["training"]
        self.policy = self.settings.to_train()

    def seen(self, batch: Batch) -> Tensor:
        """Convolutions over a stack of grey frames are much faster on a CPU if its channels are last in memory."""
        observation = batch["obs"]
        if self.settings.env.atari and observation.ndim == 4:
            observation = observation.contiguous(memory_format=torch.channels_last)
        return observation.float()

    def to(self, device: Any) -> "PolicyModule":
        """A loaded policy may hold tensors that are no parameters."""
        with torch.device(device):
            return moved(self)


class ActorCriticModule(PolicyModule, ValueFunctionAPI):
    def _forward(self, batch: Batch, **keywords: Any) -> Batch:
        return {"action_dist_inputs": self._inputs_of(self.policy.acts(self.seen(batch), None).actions)}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        actions, q_values, value, _ = self.policy(self.seen(batch))
        # RLlib hands `embeddings` back to `compute_values`.
        outputs = {"action_dist_inputs": self._inputs_of(actions), "embeddings": value}
        return outputs if q_values is None else outputs | {"q": q_values}

    def _inputs_of(self, actions: Actions) -> Tensor:
        if isinstance(actions, Continuous):
            return torch.cat([actions.mean, self.policy.log_std.expand_as(actions.mean)], -1)
        return actions.parameters

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        return self.policy(self.seen(batch)).value if embeddings is None else embeddings


class OffPolicyModule(PolicyModule, TargetNetworkAPI, QNetAPI):
    def setup(self) -> None:
        super().setup()
        self.target = self.settings.untrained().requires_grad_(False)

    def make_target_networks(self) -> None:
        self.target.load_state_dict(self.policy.state_dict())

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.policy, self.target)]

    def compute_q_values(self, batch: Batch) -> Batch:
        return {"qf_preds": self.policy(self.seen(batch)).q_values}

    def forward_target(self, batch: Batch) -> Batch:
        return {"qf_preds": self.target(self.seen(batch)).q_values}

    @torch.no_grad()
    def _forward_inference(self, batch: Batch, **keywords: Any) -> Batch:
        return {"actions": self.policy(self.seen(batch)).actions.greedy()}


class QModule(OffPolicyModule):
    def _forward_exploration(self, batch: Batch, t: int = 0, **keywords: Any) -> Batch:
        greedy = self._forward_inference(batch)["actions"]
        at_random = torch.multinomial(torch.ones(len(greedy), int(self.action_space.n), device=greedy.device), 1)[:, 0]
        explores = torch.rand(len(greedy), device=greedy.device) < self.settings.epsilon(t)
        return {"actions": at_random.where(explores, greedy)}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        with torch.no_grad():
            later = {"obs": batch["new_obs"]}
            own, target = self.compute_q_values(later)["qf_preds"], self.forward_target(later)["qf_preds"]
        return self.compute_q_values(batch) | {"qf_next_preds": own, "qf_target_next_preds": target}
