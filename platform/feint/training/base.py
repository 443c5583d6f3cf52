"""The settings that every training algorithm shares."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

from gymnasium import spaces
from pydantic import Field

from feint.envs import spaces_of
from feint.envs.recipe import Recipe
from feint.envs.spaces import TeamSpace
from feint.errors import InputError
from feint.seeds import Seed
from feint.settings import Count, Number, Positive, Probability, Settings, Whole
from feint.victims.inspection import Traits
from feint.victims.policy import Policy

CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Filters, kernel and stride of the network of Mnih et al. (2015)."""


class Training(Settings):
    """A default given as `a / b` is a for vectors and b for Atari."""

    version: ClassVar[int] = 1
    offers: ClassVar[Set[str]]
    action_spaces: ClassVar[tuple[type, ...]]
    activation: ClassVar[str]
    """Between the layers of a network on vectors. On pixels it is always `relu`."""
    own_module: ClassVar[bool] = False
    """Whether `rllib_config` brings its own RLModule. It then gives `policy`, and otherwise `network`."""
    seconds_per_step: ClassVar[tuple[float, float]]
    """On vectors and on Atari, roughly, on one slow core."""

    algorithm: str
    """`ppo`, `dqn` or `rainbow`; `qmix` for a team."""
    env: Recipe
    """An environment with vector observations, an Atari game, or a team."""
    steps: Whole
    """Environment steps, at most. The last iteration is completed. With 0 the victim is untrained."""
    seed: Seed = 0
    """Of the weights and of the fitting episodes."""
    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    """Widths of the dense layers: [64, 64] / [512]. For `qmix` the last is its GRU's."""
    normalize: bool = False
    """Learn a running normaliser of vector observations. ε is then in its units."""
    lr: Positive | None = None
    """Adam's learning rate: 1e-3 / 2.5e-4 for PPO, and 1e-3 / 1e-4 for DQN."""
    gamma: Probability = 0.99
    """Discount."""
    runners: Whole = 0
    """RLlib environment runners, a CPU each. With 0 the learner samples for itself."""
    envs_per_runner: Count = 8
    """Environments stepped together by each runner."""
    check_every: Count | None = None
    """Steps between greedy evaluations on fitting seeds; a twentieth of `steps` unless given. The best is kept."""
    check_episodes: Annotated[Count, Field(le=1000)] = 10
    """Episodes in each of those evaluations."""
    stop_return: Number | None = None
    """Stop once an evaluation reaches this mean return."""

    @property
    def pixels(self) -> bool:
        return self.env.atari is not None

    @property
    def widths(self) -> list[int]:
        return list(self.hidden or ([512] if self.pixels else [64, 64]))

    def traits(self) -> Traits:
        """Of the policy that training will give. Raises `InputError` if it cannot train on this environment."""
        observations, actions = spaces_of(self.env)
        if isinstance(observations, TeamSpace):
            raise InputError(f"{self.algorithm} trains one agent, and {self.env.name} is a team; choose qmix")
        if not isinstance(actions, self.action_spaces):
            raise InputError(f"{self.algorithm} cannot play the actions {actions}; choose another algorithm or env")
        dimensions = 3 if self.pixels else 1
        if not isinstance(observations, spaces.Box) or len(observations.shape) != dimensions:
            raise InputError(f"feint trains on vectors and grey Atari frames, not {observations}; `load` a policy")
        if self.pixels and self.normalize:
            raise InputError("`normalize` is for vectors; leave it out")
        if self.pixels and min(observations.shape[1:]) < 36:
            raise InputError("the convolutions need frames of 36 pixels a side or more; raise atari.resize")
        discrete = {"discrete_actions", "a_single_discrete_action"} if isinstance(actions, spaces.Discrete) else set()
        return Traits(observations, frozenset({"gradients", *self.offers, *discrete}))

    def rllib_config(self) -> Any:
        """An `AlgorithmConfig` with what is particular to this algorithm."""
        raise NotImplementedError

    def network(self, exporter: Any) -> dict[str, Any]:
        """The `network` of a card, built from a `CardExporter`'s parts. Its acting head is named `action`."""
        raise NotImplementedError

    def policy(self, module: Any) -> Policy:
        """A frozen copy of its own module."""
        raise NotImplementedError
