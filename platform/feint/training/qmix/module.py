"""QMIX's RLModule and its Learner."""

import copy
from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import QNetAPI, TargetNetworkAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from feint.simulators.spaces import AGENTS, MASK
from feint.simulators.team import STATE
from feint.training.qmix.networks import MIXERS, Agents, lambda_returns


class QMIXModule(TorchRLModule, TargetNetworkAPI, QNetAPI):
    epsilon: Tensor

    def setup(self) -> None:
        (count, size), choices = self.observation_space[AGENTS].shape, self.observation_space[MASK].shape[1]
        self.agents = Agents(count, size, choices, self.model_config["widths"])
        self.mixer = MIXERS[self.model_config["mixer"]](count, self.observation_space[STATE].shape[0])
        self.make_target_networks()
        # A buffer, so that it reaches the runners with the weights.
        self.register_buffer("epsilon", torch.ones(()))

    def get_initial_state(self) -> dict[str, Any]:
        return {"memory": self.agents.initial_memory().numpy()}

    def compute_q_values(self, batch: dict[str, Any]) -> dict[str, Any]:
        q_values, memory = self.agents(batch["obs"], batch["state_in"]["memory"])
        return {"qf_preds": q_values, "state_out": {"memory": memory}}

    @torch.no_grad()
    def _act(self, batch: dict[str, Any], epsilon: Tensor | float) -> dict[str, Any]:
        """Each agent explores by itself, among its legal actions."""
        outputs = self.compute_q_values(batch)
        q_values = outputs.pop("qf_preds")
        explores = torch.rand_like(q_values[..., :1]) < epsilon
        return outputs | {
            "actions": q_values.where(~(explores & q_values.isfinite()), torch.rand_like(q_values)).argmax(-1)
        }

    def _forward_inference(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        return self._act(batch, 0.0)

    def _forward_exploration(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        return self._act(batch, self.epsilon)

    def _unrolled(self, agents: Any, batch: dict[str, Any]) -> Tensor:
        return agents(batch, self.agents.initial_memory().to(batch[AGENTS].device).repeat(len(batch[AGENTS]), 1, 1))[0]

    def _forward_train(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        """The team's Q for each step's joint action; and by double Q-learning, the value after it."""
        mixers: list[Any] = [self.mixer, self.targets[1]]
        for mixer in mixers:
            mixer.observe(batch[STATE][:, :-1][batch["real"] > 0])
        q_values = self._unrolled(self.agents, batch)
        chosen = q_values[:, :-1].gather(-1, batch["actions"].long().unsqueeze(-1)).squeeze(-1)
        later = self.forward_target(batch | {"greedy": q_values.argmax(-1, keepdim=True)})
        return {"team_q": self.mixer(chosen, batch[STATE][:, :-1]), **later}

    @torch.no_grad()
    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        greedy = self._unrolled(self.targets[0], batch).gather(-1, batch["greedy"]).squeeze(-1)
        return {"later": self.targets[1](greedy[:, 1:], batch[STATE][:, 1:])}

    def make_target_networks(self) -> None:
        self.targets = nn.ModuleList(map(copy.deepcopy, (self.agents, self.mixer))).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return list(zip((self.agents, self.mixer), self.targets, strict=True))


class QMIXLearner(TorchLearner):
    _copies = 0

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        real = batch["real"]
        later = fwd_out["later"] * (1 - batch["terminateds"].float())
        targets = lambda_returns(config.reward_scale * batch["rewards"], later, real, config.gamma, config.td_lambda)
        return ((fwd_out["team_q"] - targets) ** 2 * real).sum() / real.sum()

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        (module,), (steps, floor) = (module.unwrapped() for module in self.module.values()), self.config.epsilon
        module.epsilon.fill_(max(1 - (1 - floor) * timesteps["num_env_steps_sampled_lifetime"] / steps, floor))
        if (copies := timesteps["episodes"] // self.config.target_every) != self._copies:
            self._copies = copies
            for network, target in module.get_target_network_pairs():
                target.load_state_dict(network.state_dict())
