"""Look-ahead, feint's own attack."""

from collections.abc import Set
from typing import Annotated, ClassVar, Self

from pydantic import Field

from feint.attacks.gradient import Steps
from feint.attacks.learned import Fitting, Learned, Product, filled
from feint.attacks.lookahead.outlook import Outlook, fit_outlook
from feint.attacks.lookahead.planner import Planner
from feint.rollout.arena import Arena
from feint.seeds import Seed
from feint.settings import Count, Probability

Size = Annotated[Count, Field(le=4096)]


class Lookahead(Learned):
    """Rolls the actions that the budget can force ahead on copies of the simulator, and forces the worst."""

    needs: ClassVar[Set[str]] = frozenset({"gradients", "simulator"})

    plans: Annotated[Size, Field(ge=2)] | None = None
    """Tried at each choice: 16, or 8 on pixels, unless given."""
    hold: Size | None = None
    """Steps between choices, for which a plan pushes one way: 10 for continuous actions, 4 on pixels, else 1."""
    depth: Size | None = None
    """Such holds in a plan: 8 for continuous actions, 6 on pixels, else 12."""
    rounds: Size | None = None
    """Of plans at each choice, each bred from the last one's best: 2 for discrete actions on vectors, else 1."""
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
    w: float = 1
    mode: str = "min"
    """x"""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        sizes = (8, 4, 6, 1) if pixels else (16, 1, 12, 2) if "discrete_actions" in offers else (16, 10, 8, 1)
        return self.model_copy(update=filled(self, dict(zip(("plans", "hold", "depth", "rounds"), sizes, strict=True))))

    @property
    def passes(self) -> int:
        return (self.plans or 16) * (self.depth or 8) * (self.rounds or 1) * self.draws * (self.steps + 4)

    def seconds(self, pixels: bool, models: int) -> float:
        return 2 + (self.outlook_steps or _usual_steps(pixels)) * (3e-3 if pixels else 3e-4)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        steps = self.outlook_steps or min(_usual_steps(arena.surface.pixels), 100 * arena.max_steps)
        return Product(fit_outlook(arena, steps, self.discount, self.seed, fitting.monitor).state_dict(), {})

    def attacker(self, product: Product, arena: Arena) -> Planner:
        outlook = Outlook(arena, len(product.tensors["standard.mean"]))
        outlook.load_state_dict(product.tensors)
        return Planner(self, outlook)


def _usual_steps(pixels: bool) -> int:
    return 8000 if pixels else 64_000
