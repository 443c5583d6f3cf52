"""What stands for the strongest of many attacks. `suite/drivers/auto.py` does the choosing."""

from typing import Annotated, ClassVar, Literal, NamedTuple

from feint.attacks import SingleAttack
from feint.attacks.base import AttackSettings
from feint.attacks.catalogue import BUILT_IN, Circumstance
from feint.base.settings import Keyword, Number

UNMET: dict[Circumstance, str] = {
    "vectors": "is not tried on images",
    "the victim": "cannot plan on a substitute",
    "varying": "needs an error that may change",
}
"""What an audit says of a candidate that it leaves out for want of these. Without the others it is not missed."""
SEARCHES = frozenset(name for name, row in BUILT_IN.items() if row.searches)
"""A gate needs one of them."""
_REACH = {"quick": 4, "standard": 5, "thorough": 6}
"""The last tier of each effort."""
_PLANNING_STEPS = {"quick": 300_000, "standard": 2_000_000, "thorough": 20_000_000}


class Entry(NamedTuple):
    """A candidate, which is tried `only` where all these circumstances hold."""

    attack: SingleAttack
    only: frozenset[Circumstance]


class Auto(AttackSettings):
    """The strongest of a fixed set of attacks and of the suite's own, with copies of the simulator and without."""

    version: ClassVar[int] = 7

    effort: Annotated[Literal["quick", "standard", "thorough"], Keyword] = "standard"
    """`quick` has the one-step attacks, `offset` and a narrow `beam`. The others add attacks that train for longer."""
    simulator: bool = True
    """With false, it leaves out the attacks that use copies of the simulator while they attack."""
    floor: Number | None = None
    """The worst value of the metric that you know an episode can have, such as a return of −21 in Pong. It stops when
    an attack gets there. For `success` it knows that this is 0."""

    @property
    def tiers(self) -> list[list[Entry]]:
        tiers: list[list[Entry]] = [[] for _ in range(_REACH[self.effort])]
        for name, row in BUILT_IN.items():
            for tried in (tried for tried in row.tried if tried.tier <= len(tiers)):
                named = SingleAttack({name: tried.settings})
                if self.simulator or "simulator" not in named.attack.requires_at_test:
                    tiers[tried.tier - 1].append(Entry(named, tried.only))
        return tiers

    @property
    def planning_steps(self) -> int:
        """What a candidate with the simulator may simulate beyond the suite's `costly_episodes`."""
        return _PLANNING_STEPS[self.effort]

    def is_within(self, other: "Auto") -> bool:
        """Whether it tries nothing that `other` does not."""
        return _REACH[self.effort] <= _REACH[other.effort] and self.simulator <= other.simulator
