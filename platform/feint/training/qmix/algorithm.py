"""QMIX's AlgorithmConfig and its training step."""

from typing import Any, Self

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.policy.sample_batch import SampleBatch

from feint.training.qmix.module import QMIXLearner, QMIXModule
from feint.training.qmix.replay import EpisodeReplay
from feint.training.sampling import STEPS, sampled, steps_of

_OWN = ("update_every", "target_every", "buffer", "td_lambda", "reward_scale", "epsilon")
"""The settings that it adds to RLlib's."""


class QMIXConfig(AlgorithmConfig):
    """`train_batch_size_per_learner` counts episodes, and `epsilon` is the steps to its floor and that floor."""

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class=algo_class or QMIXAlgorithm)
        self.__dict__.update(dict.fromkeys(_OWN))
        self.training(lr=1e-3, train_batch_size_per_learner=32, grad_clip=10.0)
        self.env_runners(rollout_fragment_length=32, episodes_to_numpy=False)

    def training(self, **settings: Any) -> Self:
        self.__dict__.update({key: settings.pop(key) for key in _OWN if key in settings})
        return super().training(**settings)

    def get_default_rl_module_spec(self) -> Any:
        return RLModuleSpec(module_class=QMIXModule)

    def get_default_learner_class(self) -> Any:
        return QMIXLearner


class QMIXAlgorithm(Algorithm):
    @classmethod
    def get_default_config(cls) -> QMIXConfig:
        return QMIXConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        self._replay = EpisodeReplay(max(config.buffer, config.total_train_batch_size), config.seed)

    def training_step(self) -> None:
        config, before = self.config, self._replay.added
        chunks = sampled(self)
        for chunk in chunks:
            self._replay.add(chunk)
        updates = self._replay.added // config.update_every - before // config.update_every
        if len(self._replay) < config.total_train_batch_size or not updates:
            return
        timesteps = {STEPS: steps_of(self), "episodes": self._replay.added}
        for _ in range(updates):
            batch = SampleBatch(self._replay.sample(config.total_train_batch_size)).as_multi_agent()
            self.learner_group.update(batch=batch, timesteps=timesteps)
        self.env_runner_group.sync_weights(from_worker_or_learner_group=self.learner_group, inference_only=True)
