"""What stands for the strongest attack that a budget can find. `suite/drivers/auto.py` does the searching."""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from feint.attacks import SingleAttack
from feint.attacks.base import AttackSettings
from feint.attacks.catalogue import BUILT_IN, Circumstance, Tried
from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, Name, Number

UNMET: dict[Circumstance, str] = {
    "vectors": "is not tried on images",
    "cheap steps": "is not tried on large images",
    "the victim": "cannot plan on a substitute",
    "varying": "needs an error that may change",
    "steerable": "needs gradients on images",
}
"""What an audit says of a candidate that it leaves out for want of these. Without the others it is not missed."""
SEARCHES = frozenset(name for name, row in BUILT_IN.items() if row.searches)
"""A gate needs one of them."""
_UNITS = {"quick": 10, "standard": 60, "thorough": 400}
_UNIT, _UNIT_ON_IMAGES, _EPISODES_A_UNIT, _GAMES_A_UNIT = 50_000, 10_000, 250, 1500
_MOST_STEPS = 10**10


class Entry(NamedTuple):
    attack: SingleAttack
    tried: Tried


class Auto(AttackSettings):
    """The worst that one search finds within its budget, with copies of the simulator and without."""

    version: ClassVar[int] = 12

    effort: Annotated[Literal["quick", "standard", "thorough"], Keyword] = "standard"
    """A name for a budget: 500,000, 3,000,000 or 20,000,000 steps. Large images get a fifth of that, and episodes of
    under 200 steps get less in proportion. The search ends sooner once nothing gains."""
    budget: Annotated[Count, Field(le=_MOST_STEPS)] | None = None
    """In place of an `effort`: the simulated steps of the search. The test episodes come on top."""
    simulator: bool = True
    """With false, it leaves out the attacks that use copies of the simulator while they attack."""
    floor: Number | None = None
    """The worst value of the metric that you know an episode can have, such as a return of −21 in Pong. It stops when
    an attack gets there. For `success` it knows that this is 0."""
    margin: Name | None = None
    """The key of a number in `info` that falls as the victim nears failure, such as the tilt that it has left."""
    seed: Seed = 0
    """Of the search. The suite's `seed` is that of the test episodes."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.budget and self.effort != "standard":
            raise ValueError("an `effort` is a name for a `budget`; give one of the two")
        return self

    @property
    def entries(self) -> list[Entry]:
        every = (
            Entry(SingleAttack({name: tried.settings}), tried) for name, row in BUILT_IN.items() for tried in row.tried
        )
        return [each for each in every if self.simulator or "simulator" not in each.attack.attack.requires_at_test]

    def steps(self, unit: int = _UNIT) -> int:
        return self.budget or _UNITS[self.effort] * unit

    def is_within(self, other: "Auto") -> bool:
        """Whether `other` searches at least as much."""
        return self.steps() <= other.steps() and self.simulator <= other.simulator


def unit_of(large_images: bool, episode_length: int, has_opponent: bool = False) -> int:
    """The steps in which a budget is handed out."""
    episodes = _GAMES_A_UNIT if has_opponent else _EPISODES_A_UNIT
    return min(_UNIT_ON_IMAGES if large_images else _UNIT, episodes * episode_length)
