"""Rainbow's RLModule and its Learner."""

import copy
from typing import Any

import torch
from ray.rllib.algorithms.dqn.dqn_learner import DQNLearner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import QNetAPI, TargetNetworkAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from feint.training.rainbow.networks import Distributional, projected


def _channels_first(observations: Tensor) -> Tensor:
    return observations.movedim(-1, 1)


class RainbowModule(TorchRLModule, TargetNetworkAPI, QNetAPI):
    def setup(self) -> None:
        *sides, channels = self.observation_space.shape
        sizes = {key: self.model_config[key] for key in ("widths", "atoms", "limit", "noise")}
        self.network = Distributional((channels, *sides), int(self.action_space.n), **sizes)
        self.make_target_networks()

    def compute_q_values(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"qf_preds": self.network.q_values(_channels_first(batch["obs"]))}

    @torch.no_grad()
    def _forward_inference(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        return {"actions": self.compute_q_values(batch)["qf_preds"].argmax(-1)}

    @torch.no_grad()
    def _forward_exploration(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        return {"actions": self.network.q_values(_channels_first(batch["obs"]), noisy=True).argmax(-1)}

    def _forward_train(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        played = self.network(_channels_first(batch["obs"]), noisy=True)
        return {"log_chances": _of_action(played, batch["actions"]), **self.forward_target(batch)}

    @torch.no_grad()
    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        later = _channels_first(batch["new_obs"])
        return {"later": _of_action(self.target(later, noisy=True), self.network.q_values(later).argmax(-1)).exp()}

    def make_target_networks(self) -> None:
        self.target = copy.deepcopy(self.network).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.network, self.target)]


def _of_action(distributions: Tensor, actions: Tensor) -> Tensor:
    return distributions.take_along_dim(actions.long().view(-1, 1, 1), 1).squeeze(1)


class RainbowLearner(DQNLearner, TorchLearner):
    def build(self) -> None:
        super().build()
        self.losses: list[tuple[Tensor, Tensor]] = []
        """The replay's slots that it has learned from, and the loss of each."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        discount = config.gamma ** batch["n_step"].float() * (1 - batch["terminateds"].float())
        target = projected(fwd_out["later"], self.module[module_id].network.support, batch["rewards"], discount)
        losses = (torch.xlogy(target, target) - target * fwd_out["log_chances"]).sum(-1)
        self.losses.append((batch["slots"], losses.detach()))
        return (batch["weights"] * losses).mean()
