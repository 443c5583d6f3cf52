"""What stands for the strongest of many attacks. `suite/drivers/auto.py` does the choosing."""

from typing import Annotated, Any, ClassVar, Literal

from feint.attacks import SingleAttack
from feint.attacks.base import AttackSettings
from feint.base.settings import Keyword

_TIERS: tuple[tuple[Any, ...], ...] = (
    ("pgd", "cw", "mad", "fgsm", "random"),
    ("square", "fgsmlw", "critic"),
    ("lookahead", "pa_ad", "sa_rl"),
    ("robust_sarsa", "tsge", "aat", "copycat", {"pa_ad": {"seed": 1, "steps": 3}}, {"lookahead": {"plans": 48}}),
)
"""Cheapest first. A tie goes to the earlier. Any change here changes `Auto.version`."""
_REACH = {"quick": 2, "standard": 3, "thorough": 4}


class Auto(AttackSettings):
    """The strongest of a fixed set: chosen by successive halving on selection seeds, scored on test seeds."""

    version: ClassVar[int] = 2

    effort: Annotated[Literal["quick", "standard", "thorough"], Keyword] = "standard"
    """`quick` looks one step ahead. `standard` adds `lookahead`, `pa_ad` and `sa_rl`, and `thorough` six more."""

    @property
    def tiers(self) -> list[list[SingleAttack]]:
        return [[SingleAttack(written) for written in tier] for tier in _TIERS[: _REACH[self.effort]]]
