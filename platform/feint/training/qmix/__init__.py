"""QMIX (Rashid et al., 2018), as an RLlib algorithm on a team that is shown as one environment."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar, Literal

from gymnasium import spaces
from pydantic import Field

from feint.base.errors import InputError
from feint.base.settings import Count, Keyword, Positive, Probability
from feint.simulators import spaces_of
from feint.simulators.spaces import AGENTS, MASK, TeamSpace, is_image
from feint.training.base import EpsilonGreedy
from feint.training.qmix.networks import QmixPolicy
from feint.victims.inspection import Traits


class QMIX(EpsilonGreedy):
    offers: ClassVar[Set[str]] = frozenset({"gradients", "q_values", "state_value", "discrete_actions"})
    seconds_per_step: ClassVar[tuple[float, float]] = (1.5e-3, 1.5e-3)

    mixer: Annotated[Literal["monotonic", "additive"], Keyword] = "monotonic"
    """`additive` is VDN: the plain sum of the agents' Q-values."""
    minibatch: Annotated[Count, Field(le=4096)] = 32
    """Episodes in each gradient update."""
    update_every: Count = 4
    """Episodes played for each gradient update."""
    target_every: Count = 200
    """Episodes between copies to the target networks."""
    buffer: Count = 5000
    """Episodes that the replay buffer holds."""
    td_lambda: Probability = 0.6
    """Of the λ-return that is the target. The paper's one-step target is 0."""
    reward_scale: Positive = 1.0
    """Multiplies rewards in training. It works best with returns of about 10 to 20."""
    explore_floor: Probability = 0.05
    """The share of random actions after `explore_steps`."""

    def traits(self) -> Traits:
        observations, actions = spaces_of(self.env)
        if not isinstance(observations, TeamSpace) or is_image(observations[AGENTS]):
            raise InputError("qmix trains a team on vectors; give an env such as smax/2s3z or pettingzoo/MODULE")
        if not isinstance(actions, spaces.MultiDiscrete):
            raise InputError("qmix needs discrete actions; look for an argument such as `continuous_actions`")
        if self.normalize or self.network:
            raise InputError("qmix has no normaliser and no convolutions; leave out `normalize` and `network`")
        return Traits(observations, frozenset(self.offers))

    def build(self) -> QmixPolicy:
        observations: Any = spaces_of(self.env)[0]
        (count, size), choices = observations[AGENTS].shape, observations[MASK].shape[1]
        return QmixPolicy(self.env, count, size, choices, self.widths)

    def rllib_config(self) -> Any:
        from feint.training.algorithm import BatchConfig
        from feint.training.modules import with_module
        from feint.training.qmix.module import QMIXAlgorithm, QMIXLearner, QMIXModule

        return (
            with_module(BatchConfig(QMIXAlgorithm), QMIXModule, QMIXLearner, self)
            .env_runners(rollout_fragment_length=32, episodes_to_numpy=False)
            .training(lr=self.lr or 1e-3, train_batch_size_per_learner=self.minibatch, grad_clip=10.0)
            .reporting(min_sample_timesteps_per_iteration=min(self.steps, 2000))
        )
