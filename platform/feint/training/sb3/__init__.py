"""The algorithms that stable-baselines3 and sb3-contrib have, and RLlib does not."""

from collections.abc import Set
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from feint.base.errors import InputError, needs_extra
from feint.base.settings import Count, NonNegative, Positive, Whole
from feint.training.base import Bounded, Training
from feint.victims.inspection import Traits


class SB3Training(Training):
    library: ClassVar[str] = "stable-baselines3"
    offers: ClassVar[Set[str]] = frozenset({"value", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete, spaces.Box)
    activation: ClassVar[str] = "tanh"

    def traits(self) -> Traits:
        with needs_extra("sb3"):
            import sb3_contrib  # noqa: F401
        if self.runners:
            raise InputError(f"{self.algorithm} samples in one process; leave out `runners`")
        return super().traits()

    def library_class(self) -> tuple[Any, dict[str, Any]]:
        """The library's class, and the arguments that are particular to it."""
        raise NotImplementedError


class A2C(SB3Training):
    """The synchronous advantage actor-critic, by stable-baselines3."""

    seconds_per_step: ClassVar[tuple[float, float]] = (2e-4, 5e-3)

    fragment: Count = 5
    """Steps of each environment in an update."""
    entropy: NonNegative | None = None
    """Weight of the entropy bonus: 0 / 0.01."""

    def library_class(self) -> tuple[Any, dict[str, Any]]:
        import stable_baselines3

        usual_entropy = 0.01 if self.pixels else 0.0
        entropy = usual_entropy if self.entropy is None else self.entropy
        return stable_baselines3.A2C, {"n_steps": self.fragment, "ent_coef": entropy, "learning_rate": self.lr or 7e-4}


class TRPO(SB3Training):
    """Schulman et al.'s trust region policy optimisation, by sb3-contrib. `lr` is the critic's."""

    seconds_per_step: ClassVar[tuple[float, float]] = (4e-4, 6e-2)

    batch: Count = 2048
    """Steps sampled for each iteration."""
    trust: Positive = 0.01
    """The KL divergence that an update may cause."""

    def library_class(self) -> tuple[Any, dict[str, Any]]:
        import sb3_contrib

        steps = max(self.batch // self.envs_per_runner, 2)
        sizes = {"n_steps": steps, "batch_size": min(128, steps * self.envs_per_runner)}
        return sb3_contrib.TRPO, sizes | {"target_kl": self.trust, "learning_rate": self.lr or 1e-3}


class DDPG(Bounded, SB3Training):
    """Lillicrap et al.'s deep deterministic policy gradient, by stable-baselines3."""

    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Box,)
    activation: ClassVar[str] = "relu"
    seconds_per_step: ClassVar[tuple[float, float]] = (4e-3, 0.2)

    minibatch: Count = 128
    """Transitions in each gradient update."""
    update_every: Count = 2
    """Environment steps for each gradient update."""
    buffer: Count = 100_000
    """Transitions that the replay buffer holds."""
    warm_up: Whole = 1000
    """Steps of random actions before the first update."""
    noise: NonNegative = 0.2
    """The deviation of exploring actions, on [−1, 1]."""

    def library_class(self) -> tuple[Any, dict[str, Any]]:
        import stable_baselines3
        from stable_baselines3.common.noise import NormalActionNoise

        size = self.blueprint().outputs
        return stable_baselines3.DDPG, {
            "learning_rate": self.lr or (1e-4 if self.pixels else 1e-3),
            "batch_size": self.minibatch,
            "buffer_size": self.buffer,
            "train_freq": self.update_every,
            "gradient_steps": self.envs_per_runner,
            "action_noise": NormalActionNoise(np.zeros(size), np.full(size, self.noise)),
            "learning_starts": self.warm_up,
        }
