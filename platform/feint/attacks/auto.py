"""The attack that stands for the strongest of several."""

from collections.abc import Set
from typing import ClassVar

from feint.attacks.base import Attack


class Auto(Attack):
    """The strongest of pgd, cw, mad, fgsm and random: chosen on selection seeds, scored on test seeds."""

    # Without gradients only noise would be left, and its result must not pass for a worst case.
    needs: ClassVar[Set[str]] = frozenset({"gradients"})
    candidates: ClassVar[tuple[str, ...]] = ("pgd", "cw", "mad", "fgsm", "random")
    """A tie goes to the earlier. Changing this list changes `version`."""
