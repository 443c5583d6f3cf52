"""QMIX's parts in RLlib: its module, its learner and its batches."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import QNetAPI
from torch import Tensor, nn

from feint.learning.returns import Trajectories
from feint.simulators.spaces import AGENTS
from feint.simulators.team import STATE
from feint.training.algorithm import BatchAlgorithm, Rows
from feint.training.modules import Batch, PolicyModule
from feint.training.qmix.networks import MIXERS
from feint.training.qmix.replay import EpisodeReplay
from feint.victims.rllib.internals import local_learner


class QMIXModule(PolicyModule, QNetAPI):
    def setup(self) -> None:
        super().setup()
        agents, state_size = (self.observation_space[key].shape[0] for key in (AGENTS, STATE))
        self.mixer = MIXERS[self.settings.mixer](agents, state_size)
        self.targets: Any = nn.ModuleList(map(copy.deepcopy, (self.policy, self.mixer))).requires_grad_(False)

    def copy_to_targets(self) -> None:
        for network, target in zip((self.policy, self.mixer), self.targets, strict=True):
            target.load_state_dict(network.state_dict())

    def get_initial_state(self) -> Batch:
        return {"memory": self.policy.initial_memory(1)[0].numpy(force=True)}

    def compute_q_values(self, batch: Batch) -> Batch:
        q_values, memory = self.policy.unrolled(batch["obs"], batch["state_in"]["memory"])
        return {"qf_preds": q_values, "state_out": {"memory": memory}}

    @torch.no_grad()
    def _forward_exploration(self, batch: Batch, t: int = 0, **keywords: Any) -> Batch:
        """Each agent explores by itself, among its legal actions."""
        outputs = self.compute_q_values(batch)
        q_values = outputs.pop("qf_preds")
        explores = (torch.rand_like(q_values[..., :1]) < self.settings.epsilon(t)) & q_values.isfinite()
        return outputs | {"actions": torch.rand_like(q_values).where(explores, q_values).argmax(-1)}

    def _forward_train(self, batch: Batch, **keywords: Any) -> Batch:
        """For each real step: the team's Q of its joint action, and by double Q-learning the value of its state."""
        target, target_mixer = self.targets
        real = batch["real"].bool()
        states = batch[STATE][real]
        for mixer in (self.mixer, target_mixer):
            mixer.observe(states)
        memory = self.policy.initial_memory(len(real))
        q_values = self.policy.unrolled(batch, memory)[0][real]
        chosen = q_values.gather(-1, batch["actions"][real].long().unsqueeze(-1)).squeeze(-1)
        greedy = target.unrolled(batch, memory)[0][real].gather(-1, q_values.argmax(-1, keepdim=True)).squeeze(-1)
        return {"team_q": self.mixer(chosen, states), "values": target_mixer(greedy, states)}


class QMIXLearner(TorchLearner):
    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Batch) -> Tensor:
        qmix = self.module[module_id].settings
        real = batch["real"].bool()
        rewards = qmix.reward_scale * batch["rewards"][real]
        episodes = Trajectories(real.nonzero(as_tuple=True)[0].contiguous(), rewards, batch["terminateds"][real].bool())
        targets = episodes.lambda_returns(fwd_out["values"], qmix.gamma, qmix.td_lambda)
        return (fwd_out["team_q"] - targets).square().mean()


class QMIXAlgorithm(BatchAlgorithm):
    def setup(self, config: Any) -> None:
        super().setup(config)
        self._replay = EpisodeReplay(max(self.settings.buffer, self.settings.minibatch), config.seed)
        self._copies = 0

    def batches(self, pieces: list[Any]) -> Iterator[Rows]:
        qmix, replay = self.settings, self._replay
        before = replay.added
        for piece in pieces:
            replay.add(piece)
        if replay.added < qmix.minibatch:
            return
        for _ in range(before // qmix.update_every, replay.added // qmix.update_every):
            yield replay.sample(qmix.minibatch)
            if (copies := replay.added // qmix.target_every) != self._copies:
                self._copies = copies
                local_learner(self).module[DEFAULT_MODULE_ID].copy_to_targets()
