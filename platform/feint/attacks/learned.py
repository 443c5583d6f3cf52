"""What an attack that learns is: stages that are fitted in turn, and a product that then attacks."""

from collections.abc import Set
from typing import Self

from pydantic import model_validator

from feint.attacks.base import Attack
from feint.learning.stage import Product, Stage
from feint.rollout import Attacker
from feint.rollout.arena import Arena


class Learned(Attack, Stage):
    """An attack that is fitted for a threat and for the policies that it allows, on fitting seeds."""

    load: str | None = None
    """Apply the fitted attack in this folder, relative to the suite file, and fit nothing."""

    @model_validator(mode="after")
    def _loaded_whole(self) -> Self:
        if self.load is not None and (changed := self.model_fields_set - {"load"}):
            raise ValueError(f"a loaded attack has its settings in its folder; leave out `{min(changed)}` or `load`")
        return self

    @property
    def requires(self) -> Set[str]:
        collection = self.collection()
        collectors = collection.attackers if collection else ()
        return frozenset(self.needs).union(*(named.attack.requires for named in collectors))

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        """With every open setting filled in, for these observations and for what all the models offer."""
        return self

    def attacker(self, product: Product, arena: Arena) -> Attacker:
        raise NotImplementedError
