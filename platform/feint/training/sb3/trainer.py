"""Runs an algorithm of stable-baselines3's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import Tensor
from torch.utils._pytree import tree_map_only

from feint.training.base import Bounded
from feint.training.envs import first_seed, learners_env
from feint.training.networks import ACTIVATIONS, Blueprint
from feint.training.sb3 import SB3Training
from feint.victims.graph.export import traced_card
from feint.victims.policy import Normalizer, Policy
from feint.victims.sb3.policy import SB3Policy

_ITERATION = 1000


class Body(BaseFeaturesExtractor):
    def __init__(self, space: Any, blueprint: Blueprint, widths: Sequence[int]) -> None:
        """The library may have moved an image's channels to the front."""
        layers, size = replace(blueprint, shape=space.shape).body(widths)
        super().__init__(space, size)
        self.layers = layers

    def forward(self, observation: Tensor) -> Tensor:
        return self.layers(observation)


def _network(training: SB3Training) -> dict[str, Any]:
    """On pixels a stochastic actor shares the dense layers with its critic too."""
    shared = training.widths if training.pixels and not isinstance(training, Bounded) else []
    keywords = {"net_arch": training.widths[len(shared) :], "activation_fn": ACTIVATIONS[training.activation]}
    body = {"blueprint": training.blueprint(), "widths": shared}
    images = {"features_extractor_class": Body, "features_extractor_kwargs": body, "normalize_images": False}
    return keywords | (images if training.pixels else {})


class SB3Trainer:
    def __init__(self, training: SB3Training, gpu: bool, steps_done: int) -> None:
        self._training, self._frozen = training, None
        self._env: Any = DummyVecEnv([lambda: learners_env(training.env)] * training.envs_per_runner)
        if training.normalize:
            self._env = VecNormalize(self._env, gamma=training.gamma)
        kind, own = training.library_class()
        seed, device = first_seed(training.seed, steps_done), "cuda" if gpu else "cpu"
        self._model = kind(
            "MlpPolicy",
            self._env,
            gamma=training.gamma,
            seed=seed,
            device=device,
            policy_kwargs=_network(training),
            **own,
        )
        self._model.set_logger(Logger(None, []))

    def advance(self) -> int:
        self._model.learn(min(self._training.steps, _ITERATION), reset_num_timesteps=False, log_interval=None)
        return self._model.num_timesteps

    def policy(self) -> Policy:
        live, normalizer = self._model.policy, None
        with torch.random.fork_rng([]):
            network = self._frozen = self._frozen or type(live)(**live._get_constructor_parameters())
        network.load_state_dict(live.state_dict())
        if self._training.normalize:
            running = self._env.obs_rms
            std = np.sqrt(running.var + self._env.epsilon)
            normalizer = Normalizer(torch.tensor(running.mean), torch.tensor(std), self._env.clip_obs)
        policy = SB3Policy(network.requires_grad_(False), self._training.env, normalizer)
        policy.description = self._training.algorithm.upper()
        return policy

    def card(self) -> tuple[Any, dict[str, Any]]:
        return traced_card(self.policy())

    def _statistics(self) -> list[Any]:
        return [self._env.obs_rms, self._env.ret_rms] if self._training.normalize else []

    def state(self) -> dict[str, Any]:
        return {
            "parameters": tree_map_only(Tensor, lambda x: x.numpy(force=True).copy(), self._model.get_parameters()),
            "statistics": [{name: np.array(x) for name, x in vars(running).items()} for running in self._statistics()],
            "steps": self._model.num_timesteps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._model.set_parameters(tree_map_only(np.ndarray, torch.tensor, state["parameters"]))
        self._model.num_timesteps = state["steps"]
        for running, kept in zip(self._statistics(), state["statistics"], strict=True):
            vars(running).update(kept)

    def stop(self) -> None:
        self._env.close()
