"""Rainbow (Hessel et al., 2018). RLlib's DQN accepts `noisy` and adds no layer, so the network and loss are here."""

from typing import Any, ClassVar

from feint.base.settings import NonNegative, Positive
from feint.training.dqn import Categorical
from feint.training.rainbow.networks import RainbowPolicy


class Rainbow(Categorical):
    """Double Q-learning, n-step returns, dueling streams, a categorical value, noisy layers and prioritised replay."""

    seconds_per_step: ClassVar[tuple[float, float]] = (2.5e-3, 3.5e-2)

    value_limit: Positive | None = None
    """The atoms lie between minus and plus this: 100 / 10. It must cover the discounted return."""
    noise: NonNegative = 0.5
    """σ₀ of the noisy layers, which do all the exploring."""

    def build(self) -> RainbowPolicy:
        return RainbowPolicy(self.blueprint(), self.atoms, self.value_limit or (10 if self.pixels else 100), self.noise)

    def rllib_config(self) -> Any:
        from feint.training.rainbow.module import RainbowModule

        return self.categorical(RainbowModule)
