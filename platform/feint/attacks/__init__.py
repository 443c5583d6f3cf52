"""Attacks, by name."""

from collections.abc import Set
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from feint.attacks.base import Attack, AttackSettings
from feint.attacks.catalogue import BUILT_IN
from feint.base.errors import InputError
from feint.base.registry import Registry
from feint.usercode.named import Named, stated

ATTACKS: Registry[type[AttackSettings]] = Registry("attack", **{name: row.reference for name, row in BUILT_IN.items()})


class NamedAttack(Named[AttackSettings]):
    registry = ATTACKS
    example = "an attack as `pgd`, `{pgd: {steps: 20}}` or `file.py:Class`"
    public_base = Attack

    def _check(self) -> None:
        self.settings.check_class()

    @property
    def attack(self) -> AttackSettings:
        return self.settings

    @property
    def loads(self) -> str | None:
        return self.attack.loads

    def _stated(self, **options: Any) -> dict[str, Any]:
        return stated(self.attack, include={"load"} if self.loads else None, **options)

    def _unusual(self) -> dict[str, Any]:
        return super()._unusual() | ({"load": Path(self.loads).name} if self.loads else {})

    @cached_property
    def _identifying(self) -> dict[str, Any]:
        """A loaded attack is known by its folder's content, so the path is left out."""
        return stated(self.attack, exclude={"load"} if self.loads else None)

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        """With its open settings filled in."""
        return self if self.loads else self.filled(self.attack.sized(pixels, offers))


class SingleAttack(NamedAttack):
    """As a part of something else, such as a dataset's mix, where there is no choosing among several."""

    def _check(self) -> None:
        super()._check()
        if not isinstance(self.settings, Attack):
            raise InputError("stands for several attacks; name one of them here")

    @property
    def attack(self) -> Attack:
        assert isinstance(self.settings, Attack)
        return self.settings
