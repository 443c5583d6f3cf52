"""What stands for the strongest of many attacks. `suite/drivers/auto.py` does the choosing."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from feint.attacks import SingleAttack
from feint.attacks.base import AttackSettings
from feint.base.settings import Keyword, Number


class Entry(NamedTuple):
    written: Any
    only: Literal["on vectors", "on the victim's vectors"] | None = None
    """A plan for a whole episode holds only for the policy that it was made on."""

    def suits(self, pixels: bool, substitutes: bool) -> bool:
        if self.only == "on the victim's vectors":
            return not pixels and not substitutes
        return not (pixels and self.only == "on vectors")

    @property
    def attack(self) -> SingleAttack:
        return SingleAttack(self.written)


_PATIENT = {"patience": 150_000}
_TIERS: tuple[tuple[Entry, ...], ...] = (
    (Entry("pgd"), Entry("cw"), Entry("mad"), Entry("fgsm"), Entry("random")),
    (Entry("square"), Entry("fgsmlw"), Entry("critic")),
    (Entry("offset"), Entry({"beam": {"train_steps": 0, "work": 15_000}}, "on the victim's vectors")),
    (
        Entry({"offset": {"rounds": 3}}),
        Entry({"pa_ad": _PATIENT}),
        Entry({"sa_rl": _PATIENT}),
        Entry("student", "on vectors"),
        Entry("beam", "on the victim's vectors"),
        Entry("lookahead"),
    ),
    (
        *map(Entry, ("robust_sarsa", "tsge", "aat", "copycat")),
        Entry({"offset": {"rounds": 6}}),
        Entry({"pa_ad": {"seed": 1, "steps": 3}}),
        Entry({"student": {"seed": 1}}, "on vectors"),
        Entry({"beam": {"seed": 1, "work": 240_000}}, "on the victim's vectors"),
        Entry({"lookahead": {"plans": 48}}),
    ),
)
"""Cheapest first. Any change here changes `Auto.version`."""
_REACH = {"quick": 3, "standard": 4, "thorough": 5}


class Auto(AttackSettings):
    """The strongest of a fixed set of attacks and of the suite's own, with copies of the simulator and without."""

    version: ClassVar[int] = 3

    effort: Annotated[Literal["quick", "standard", "thorough"], Keyword] = "standard"
    """`quick` has the one-step attacks, `offset` and a narrow `beam`. The others add attacks that train for longer."""
    simulator: bool = True
    """With false, it leaves out the attacks that use copies of the simulator while they attack."""
    floor: Number | None = None
    """A return below which you know that no episode can go, such as −21 in Pong. It stops when an attack gets there."""

    @property
    def tiers(self) -> list[list[Entry]]:
        return [
            [entry for entry in tier if self.simulator or "simulator" not in entry.attack.attack.requires_at_test]
            for tier in _TIERS[: _REACH[self.effort]]
        ]

    def is_within(self, other: "Auto") -> bool:
        """Whether it tries nothing that `other` does not."""
        return _REACH[self.effort] <= _REACH[other.effort] and self.simulator <= other.simulator
