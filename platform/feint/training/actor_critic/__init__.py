"""A3C, ACER and ACKTR, as RLlib algorithms that learn from short fragments of episodes."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

from gymnasium import spaces
from pydantic import Field

from feint.base.errors import InputError
from feint.base.settings import Count, NonNegative, Positive, Whole
from feint.training.base import Training
from feint.training.networks import ActorCritic
from feint.victims.inspection import Traits


class FragmentTraining(Training):
    offers: ClassVar[Set[str]] = frozenset({"value", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete, spaces.Box)
    activation: ClassVar[str] = "tanh"
    seconds_per_step: ClassVar[tuple[float, float]] = (4e-4, 6e-3)

    fragment: Annotated[Count, Field(le=100_000)] = 20
    """Steps of each environment in an update."""
    entropy: NonNegative = 0.01
    """Weight of the entropy bonus."""

    def build(self) -> ActorCritic:
        return ActorCritic(self.blueprint()).gently_started()

    def _config(self, algorithm: type, learner: type, usual_lr: float, grad_clip: float | None) -> Any:
        from feint.training.algorithm import BatchConfig
        from feint.training.modules import ActorCriticModule, with_module

        steps = self.fragment * self.envs_per_runner * max(self.runners, 1)
        return (
            with_module(BatchConfig(algorithm), ActorCriticModule, learner, self)
            .env_runners(rollout_fragment_length=self.fragment)
            .training(lr=self.lr or usual_lr, grad_clip=grad_clip, train_batch_size_per_learner=steps)
            .reporting(min_sample_timesteps_per_iteration=min(self.steps, 1000))
        )


class A3C(FragmentTraining):
    """Mnih et al.: actor-learners work out gradients on weights that are out of date by the time they are applied."""

    actors: Annotated[Count, Field(ge=2, le=1024)] = 4
    """Actor-learners, spread over the `runners`. Their gradients are applied in turn, so that a run can be repeated."""

    def rllib_config(self) -> Any:
        from feint.training.actor_critic.a3c import A3CAlgorithm
        from feint.training.actor_critic.algorithm import AdvantageLearner

        return self._config(A3CAlgorithm, AdvantageLearner, usual_lr=7e-4, grad_clip=40.0)


class ACER(FragmentTraining):
    """Wang et al.: replay with Retrace, truncated importance weights, and a trust region round an average policy."""

    offers: ClassVar[Set[str]] = frozenset({"value", "q_values", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete,)
    seconds_per_step: ClassVar[tuple[float, float]] = (8e-4, 2e-2)

    replays: Annotated[Whole, Field(le=1000)] = 4
    """Updates from the buffer after each fresh one."""
    buffer: Count = 50_000
    """Steps that it holds."""
    truncation: Positive = 10.0
    """Of the importance weights."""
    trust: Positive = 1.0
    """δ of the trust region."""

    def build(self) -> ActorCritic:
        return ActorCritic(self.blueprint(), q_values=True).gently_started()

    def rllib_config(self) -> Any:
        from feint.training.actor_critic.acer import ACERAlgorithm, ACERLearner

        return self._config(ACERAlgorithm, ACERLearner, usual_lr=7e-4, grad_clip=10.0)


class ACKTR(FragmentTraining):
    """Wu et al.: the advantage actor-critic, with natural gradients by K-FAC."""

    seconds_per_step: ClassVar[tuple[float, float]] = (5e-4, 1.5e-2)

    trust: Positive = 0.001
    """The KL divergence that an update may cause."""
    damping: Positive = 0.01
    """Added to the curvature."""

    def traits(self) -> Traits:
        if self.convolutions in ("control", "football"):
            raise InputError(f"K-FAC cannot invert the wide layer of `{self.convolutions}`; set `network: mnih2013`")
        return super().traits()

    def rllib_config(self) -> Any:
        from feint.training.actor_critic.acktr import ACKTRLearner
        from feint.training.actor_critic.algorithm import FragmentAlgorithm

        return self._config(FragmentAlgorithm, ACKTRLearner, usual_lr=0.25, grad_clip=None)
