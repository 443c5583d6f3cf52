"""The settings that every training algorithm shares."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar, Literal, Protocol

from gymnasium import spaces
from pydantic import Field

from feint.base.errors import InputError
from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, Number, Positive, Probability, Settings, Whole
from feint.learning.descent import seeded
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import Picture, TeamSpace
from feint.training.networks import CONVOLUTIONS, Blueprint
from feint.usercode.named import Named
from feint.victims.inspection import Traits
from feint.victims.policy import Policy

_USUAL_NETWORKS = {"atari": "mnih2015", "dmc": "control", "football": "football"}


class Trainer(Protocol):
    """A library's algorithm while it runs."""

    def advance(self) -> int:
        """One iteration. Returns the environment steps so far."""

    def policy(self) -> Policy:
        """Frozen, as it stands. The next call may change it."""

    def card(self) -> tuple[Any, dict[str, Any]]: ...

    def state(self) -> dict[str, Any]:
        """A copy of all that a resume needs, as arrays and plain values."""

    def restore(self, state: dict[str, Any]) -> None: ...

    def stop(self) -> None: ...


class Training(Settings):
    """A default given as `a / b` is a for vectors and b for pixels."""

    version: ClassVar[int] = 4
    library: ClassVar[str] = "ray"
    """The package that trains it."""
    offers: ClassVar[Set[str]]
    action_spaces: ClassVar[tuple[type, ...]]
    activation: ClassVar[str]
    """Between the layers of a network on vectors. On pixels it is always `relu`."""
    seconds_per_step: ClassVar[tuple[float, float]]
    """On vectors and on pixels, roughly, on one slow core."""

    algorithm: str
    """`ppo`, `dqn`, `rainbow`, `a2c`, `a3c`, `acer`, `acktr`, `trpo`, `ddpg` or `d4pg`; `qmix` for a team."""
    env: Recipe
    """An environment with vector observations, an Atari game, DeepMind Control, football, or a team."""
    steps: Whole
    """Environment steps, at most. The last iteration is completed. With 0 the victim is untrained."""
    seed: Seed = 0
    """Of the weights and of the fitting episodes."""
    network: Annotated[Literal["mnih2015", "mnih2013", "control", "football"], Keyword] | None = None
    """The convolutions, on pixels. Unless given, `mnih2015` on Atari, and the AAT paper's `control` or `football`."""
    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    """Widths of the dense layers: [64, 64] / [256], but [512] after `mnih2015` and [256, 256] for `ddpg` and `d4pg`.
    For `qmix` the last is its GRU's."""
    normalize: bool = False
    """Learn a running normaliser of vector observations. ε is then in its units."""
    lr: Positive | None = None
    """The learning rate: 1e-3 / 2.5e-4 for PPO, 1e-3 / 1e-4 for Q-learning, and for the others their usual one."""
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
        return self.env.pixels

    @property
    def convolutions(self) -> str | None:
        family = "atari" if self.env.atari else self.env.family
        return (self.network or _USUAL_NETWORKS[family]) if self.pixels else None

    @property
    def widths(self) -> list[int]:
        return list(self.hidden or {None: [64, 64], "mnih2015": [512]}.get(self.convolutions, [256]))

    @property
    def start_from(self) -> str | None:
        """The policy whose weights it starts with."""
        return None

    @property
    def hardening(self) -> Named[Any] | None:
        return None

    def traits(self) -> Traits:
        """Of the policy that training will give. Raises `InputError` if it cannot train on this environment."""
        observations, actions = spaces_of(self.env)
        if isinstance(observations, TeamSpace):
            raise InputError(f"{self.algorithm} trains one agent, and {self.env.name} is a team; choose qmix")
        if not isinstance(actions, self.action_spaces):
            raise InputError(f"{self.algorithm} cannot play the actions {actions}; choose another algorithm or env")
        if not isinstance(observations, spaces.Box) or not (self.pixels or len(observations.shape) == 1):
            raise InputError(
                f"feint trains on vectors and on the frames of its own families, not {observations}; `load` a policy"
            )
        if self.pixels and self.normalize:
            raise InputError("`normalize` is for vectors; leave it out")
        if self.network and not self.pixels:
            raise InputError("`network` is for pixels; leave it out, and give `hidden`")
        if self.convolutions in CONVOLUTIONS and min(Picture.of(observations.shape, self.env.stacked).planes[1:]) < 36:
            raise InputError("the convolutions need frames of 36 pixels a side or more; make them larger")
        if isinstance(actions, spaces.Box) and len(actions.shape) != 1:
            raise InputError(f"{self.algorithm} needs a flat array of actions, not {actions}; `load` a policy")
        discrete = {"discrete_actions", "a_single_discrete_action"} if isinstance(actions, spaces.Discrete) else set()
        return Traits(observations, frozenset({"gradients", *self.offers, *discrete}))

    def blueprint(self) -> Blueprint:
        observations, actions = spaces_of(self.env)
        return Blueprint(self.env, observations.shape or (), actions, self.convolutions, self.widths, self.activation)

    def untrained(self) -> Policy:
        """Making it draws nothing from torch's own generator."""
        with seeded(self.seed):
            policy = self.build()
        policy.description = self.algorithm.upper()
        return policy.requires_grad_()

    def to_train(self) -> Policy:
        """For RLlib's module, which is made after RLlib has seeded torch."""
        return self.untrained()

    def build(self) -> Policy:
        raise NotImplementedError

    def rllib_config(self) -> Any:
        """An `AlgorithmConfig` with what is particular to this algorithm."""
        raise NotImplementedError


class EpsilonGreedy(Training):
    explore_steps: Count | None = None
    """Steps over which random actions fall from all to `explore_floor`; a tenth of `steps` unless given.
    With `start` they begin at the floor."""
    explore_floor: Probability = 0.03
    """The share of random actions after that."""

    def epsilon(self, steps: int) -> float:
        """The share of random actions after so many steps."""
        fallen = 1 if self.start_from else min(steps / (self.explore_steps or max(self.steps // 10, 1)), 1)
        return 1 - (1 - self.explore_floor) * fallen


class Bounded(Training):
    """Those with a deterministic actor, which tanh keeps inside the bounds of the actions."""

    @property
    def widths(self) -> list[int]:
        return list(self.hidden or [256, 256])

    def traits(self) -> Traits:
        traits, actions = super().traits(), spaces_of(self.env)[1]
        if isinstance(actions, spaces.Box) and not actions.is_bounded():
            raise InputError(f"{self.algorithm} needs actions with bounds; choose ppo")
        return traits
