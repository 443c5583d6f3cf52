"""Rainbow (Hessel et al., 2018). RLlib's DQN accepts `noisy` and adds no layer, so the network and loss are here."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from feint.errors import InputError
from feint.settings import Count, NonNegative, Positive, Probability
from feint.training.dqn import QLearning
from feint.training.rainbow.networks import RainbowPolicy
from feint.victims.inspection import Traits


class Rainbow(QLearning):
    """Double Q-learning, n-step returns, dueling streams, a categorical value, noisy layers and prioritised replay."""

    own_module: ClassVar[bool] = True
    seconds_per_step: ClassVar[tuple[float, float]] = (2.5e-3, 3.5e-2)

    atoms: Annotated[Count, Field(ge=2, le=1001)] = 51
    """Of the distribution of returns."""
    value_limit: Positive | None = None
    """The atoms lie between minus and plus this: 100 / 10. It must cover the discounted return."""
    noise: NonNegative = 0.5
    """σ₀ of the noisy layers, which do all the exploring."""
    priority: Probability = 0.5
    """A transition is drawn in proportion to its loss to this power."""

    def traits(self) -> Traits:
        if self.normalize:
            raise InputError("rainbow has no normaliser; leave out `normalize`")
        return super().traits()

    def rllib_config(self) -> Any:
        from ray.rllib.core.rl_module import RLModuleSpec

        from feint.training.rainbow.module import RainbowLearner, RainbowModule

        limit = self.value_limit or (10 if self.pixels else 100)
        network = {"widths": self.widths, "atoms": self.atoms, "limit": limit, "noise": self.noise}
        config = self.q_learning().rl_module(rl_module_spec=RLModuleSpec(RainbowModule), model_config=network)
        config.replay_buffer_config |= {"priority": self.priority, "steps": self.steps}
        return config.learners(learner_class=RainbowLearner)

    def policy(self, module: Any) -> RainbowPolicy:
        return RainbowPolicy(module.network, self.env)
