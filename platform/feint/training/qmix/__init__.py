"""QMIX (Rashid et al., 2018), as an RLlib algorithm on a team that is shown as one environment."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar, Literal

from gymnasium import spaces
from pydantic import Field

from feint.base.errors import InputError
from feint.base.settings import Count, Keyword, Positive, Probability
from feint.simulators import spaces_of
from feint.simulators.spaces import AGENTS, TeamSpace, is_image
from feint.training.base import Training
from feint.training.qmix.networks import QmixPolicy
from feint.victims.inspection import Traits


class QMIX(Training):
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
    explore_steps: Count | None = None
    """Steps over which random actions fall from all to `explore_floor`; a tenth of `steps` unless given."""
    explore_floor: Probability = 0.05
    """The share of random actions after that."""

    def traits(self) -> Traits:
        observations, actions = spaces_of(self.env)
        if not isinstance(observations, TeamSpace) or is_image(observations[AGENTS]):
            raise InputError("qmix trains a team on vectors; give an env such as smax/2s3z or pettingzoo/MODULE")
        if not isinstance(actions, spaces.MultiDiscrete):
            raise InputError("qmix needs discrete actions; look for an argument such as `continuous_actions`")
        if self.normalize or self.network:
            raise InputError("qmix has no normaliser and no convolutions; leave out `normalize` and `network`")
        return Traits(observations, frozenset(self.offers))

    def rllib_config(self) -> Any:
        from feint.training.qmix.algorithm import QMIXConfig

        return (
            QMIXConfig()
            .rl_module(model_config={"widths": self.widths, "mixer": self.mixer})
            .training(
                lr=self.lr or 1e-3,
                train_batch_size_per_learner=self.minibatch,
                epsilon=(self.explore_steps or max(self.steps // 10, 1), self.explore_floor),
                update_every=self.update_every,
                target_every=self.target_every,
                buffer=self.buffer,
                td_lambda=self.td_lambda,
                reward_scale=self.reward_scale,
            )
            .reporting(min_sample_timesteps_per_iteration=min(self.steps, 2000))
        )

    def policy(self, module: Any, last: Any = None) -> QmixPolicy:
        return QmixPolicy(module.agents, self.env)
