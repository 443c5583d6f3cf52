"""Look-ahead, feint's own attack."""

from collections.abc import Set
from typing import Annotated, ClassVar, Self

from pydantic import Field

from feint.attacks.gradient import Steps
from feint.attacks.learned import LearnedAttack
from feint.attacks.lookahead.planner import Planner
from feint.attacks.lookahead.value import default_steps, fit_value, usual_steps
from feint.attacks.needs import Need
from feint.base.seeds import Seed
from feint.base.settings import Count, NonNegative, Probability
from feint.learning.encoders import moves_in
from feint.learning.features import Features
from feint.learning.stage import Fitting, Product, filled
from feint.learning.value import ValueNetwork
from feint.rollout.arena import Arena

Size = Annotated[Count, Field(le=4096)]
_DEFAULTS: dict[str, tuple[float | None, ...]] = {
    "plans": (24, 16, 8),
    "hold": (20, None, 4),
    "depth": (7, 10, 6),
    "rounds": (1, 2, 1),
    "outlook_weight": (10.0, 10.0, 1.0),
}


class Lookahead(LearnedAttack):
    """Rolls the actions that the budget can force ahead on copies of the simulator, and forces the worst."""

    version: ClassVar[int] = 3
    needs: ClassVar[Set[Need]] = frozenset({"gradients", "simulator"})

    plans: Annotated[Size, Field(ge=2)] | None = None
    """Tried at each choice: 24 / 16 / 8. Such defaults are for continuous actions / discrete ones / pixels."""
    hold: Size | None = None
    """Steps between choices, for which a plan pushes one way: 20 / a tenth of an episode, from 1 to 10 / 4."""
    depth: Size | None = None
    """Such holds in a plan: 7 / 10 / 6."""
    rounds: Size | None = None
    """Of plans at each choice, each bred from the last one's best: 1 / 2 / 1."""
    outlook_weight: NonNegative | None = None
    """Of what the states of a plan are worth, against its rewards: 10 / 10 / 1."""
    draws: Size = 1
    """Rollouts of each plan. Raise it where the environment or the victim is very random."""
    steps: Steps = 1
    """Gradient steps for each observation, real or imagined."""
    discount: Probability = 0.99
    """Of the rewards in a plan and after it."""
    outlook_steps: Annotated[Count, Field(le=2_000_000)] | None = None
    """Of play with noisy actions, which teaches what a state is worth: 64,000, or 8,000 on pixels, and at most
    100 × `max_steps`, unless given."""
    seed: Seed = 0
    """Of that play."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        kind = 2 if pixels else int("discrete_actions" in offers)
        return self.model_copy(update=filled(self, {key: values[kind] for key, values in _DEFAULTS.items()}))

    @property
    def on_any_channel(self) -> bool:
        return True

    @property
    def passes(self) -> int:
        return self.steps_ahead * (self.steps + 4)

    @property
    def steps_ahead(self) -> int:
        return (self.plans or 16) * (self.depth or 8) * (self.rounds or 1) * self.draws

    def seconds(self, pixels: bool, models: int) -> float:
        return 2 + (self.outlook_steps or usual_steps(pixels)) * (3e-3 if pixels else 3e-4)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        steps = self.outlook_steps or default_steps(arena)
        value, length = fit_value(arena, steps, self.discount, self.seed, fitting.monitor)
        return Product(value.state_dict(), {"episode_length": length})

    def attacker(self, product: Product, arena: Arena) -> Planner:
        value = ValueNetwork.stored(product.tensors)
        hold = self.hold or min(max(round(product.facts["episode_length"] / 10), 1), 10)
        settings = self.model_dump(exclude={"hold", "outlook_steps", "seed", "load"})
        return Planner(value, Features(arena), arena.channel, moves_in(arena), hold=hold, **settings)
