"""What an attack that learns is: stages that are fitted in turn, and a product that then attacks."""

from collections.abc import Set
from typing import Self

from pydantic import model_validator

from feint.attacks import NamedAttack
from feint.attacks.base import Attack
from feint.attacks.collection import FinalStage
from feint.base.errors import located
from feint.learning.fitted import Fitted
from feint.learning.stage import Product
from feint.rollout import Attacker
from feint.rollout.arena import Arena


class Learned(Attack, FinalStage):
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

    @property
    def loads(self) -> str | None:
        return self.load

    @classmethod
    def as_fitted(cls, fitted: Fitted) -> Self:
        """With the settings in that folder."""
        with located(fitted.folder):
            return cls.parse(fitted.manifest.settings)

    def attacker(self, product: Product, arena: Arena) -> Attacker:
        raise NotImplementedError


def attacker_of(named: NamedAttack, fitted: Fitted | None, arena: Arena) -> Attacker:
    """What proposes in an episode: the attack itself, or what it has learned."""
    attack = named.attack
    if not isinstance(attack, Learned):
        return attack
    assert fitted is not None
    if attack.loads:
        attack = attack.as_fitted(fitted)
    return attack.attacker(fitted.product(), arena)
