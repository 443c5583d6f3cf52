"""Learning from replay with n-step returns, on RLlib's runners. Double DQN has RLlib's loss too."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

from gymnasium import spaces
from pydantic import Field

from feint.base.settings import Count, Probability, Whole
from feint.training.base import EpsilonGreedy, Training
from feint.training.hardenable import HardenableTraining
from feint.training.networks import QNetwork
from feint.victims.policy import Policy


class QLearning(Training):
    offers: ClassVar[Set[str]] = frozenset({"q_values", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete,)
    activation: ClassVar[str] = "relu"
    seconds_per_step: ClassVar[tuple[float, float]] = (1.5e-3, 2.5e-2)

    minibatch: Count | None = None
    """Transitions in each gradient update: 128 / 32."""
    update_every: Count = 4
    """Environment steps for each gradient update."""
    target_every: Count | None = None
    """Environment steps between copies to the target network: 256 / 4000."""
    n_step: Count = 3
    """Rewards summed before the bootstrap."""
    buffer: Count = 100_000
    """Observations that the replay buffer holds. An Atari one takes 28 KB."""
    warm_up: Whole | None = None
    """Steps before the first update: 1000 / 20000."""

    def q_learning(self, module: type, learner: type) -> Any:
        from ray.rllib.algorithms.dqn import DQNConfig

        from feint.training.modules import with_module
        from feint.training.replay import ReplayAlgorithm

        envs = max(self.runners, 1) * self.envs_per_runner
        fragment = max(256 // envs, 4 * self.n_step)
        warm_up = (20_000 if self.pixels else 1000) if self.warm_up is None else self.warm_up
        return (
            with_module(DQNConfig(ReplayAlgorithm), module, learner, self)
            .env_runners(rollout_fragment_length=fragment)
            .reporting(min_sample_timesteps_per_iteration=min(self.steps, 1000))
            .training(
                lr=self.lr or (1e-4 if self.pixels else 1e-3),
                train_batch_size_per_learner=self.minibatch or (32 if self.pixels else 128),
                target_network_update_freq=self.target_every or (4000 if self.pixels else 256),
                n_step=self.n_step,
                replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": max(self.buffer, 2 * fragment * envs)},
                num_steps_sampled_before_learning_starts=warm_up,
                grad_clip=10.0,
            )
        )


class DQN(HardenableTraining, EpsilonGreedy, QLearning):
    start_needs: ClassVar[str] = "q_values"

    def build(self) -> Policy:
        return self.loaded() if self.start else QNetwork(self.blueprint())

    def rllib_config(self) -> Any:
        from feint.training.learner import LeanDQNLearner
        from feint.training.modules import QModule

        return self.q_learning(QModule, LeanDQNLearner)


class Categorical(QLearning):
    """Those whose critic gives a distribution of returns."""

    atoms: Annotated[Count, Field(ge=2, le=1001)] = 51
    """Of the distribution of returns."""
    priority: Probability = 0.5
    """A transition is drawn in proportion to its loss to this power."""

    def rllib_config(self) -> Any:
        from feint.training.categorical import CategoricalLearner, CategoricalModule

        return self.q_learning(CategoricalModule, CategoricalLearner)
