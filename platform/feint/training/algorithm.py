"""The RLlib algorithm behind every training but PPO's. Each says which batches it makes of what the runners play."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.policy.sample_batch import SampleBatch

from feint.victims.rllib.internals import sample_episodes

STEPS = "num_env_steps_sampled_lifetime"
Rows: TypeAlias = dict[str, np.ndarray]


class BatchConfig(AlgorithmConfig):
    def get_default_rl_module_spec(self) -> Any:
        """RLlib asks for one, although `with_module` names the module."""
        return RLModuleSpec()


class BatchAlgorithm(Algorithm):
    minibatch: int | None = None
    """The rows of one update, if a batch holds several."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.settings = self.get_module().settings

    @property
    def steps(self) -> int:
        return self.metrics.peek(("env_runners", STEPS), default=0)

    def batches(self, pieces: list[Any]) -> Iterable[Rows]:
        """From the newest pieces of episodes. Each batch is learned from before the next is asked for."""
        raise NotImplementedError

    def training_step(self) -> None:
        pieces, results = sample_episodes(self)
        self.metrics.aggregate(results, key="env_runners")
        for rows in self.batches(pieces):
            batch = SampleBatch(rows).as_multi_agent()
            self.learner_group.update(batch=batch, minibatch_size=self.minibatch, timesteps={STEPS: self.steps})
        self.env_runner_group.sync_weights(from_worker_or_learner_group=self.learner_group, inference_only=True)
