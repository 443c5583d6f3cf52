"""Attacks, by name."""

import copy
from collections.abc import Iterator, Set
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from feint.attacks.base import Attack
from feint.attacks.learned import Learned
from feint.digests import digest
from feint.errors import InputError, located
from feint.registry import Registry
from feint.settings import Settings

ATTACKS: Registry[type[Attack]] = Registry(
    "attack",
    none="feint.attacks.baselines:Clean",
    random="feint.attacks.baselines:Random",
    fgsm="feint.attacks.gradient:FGSM",
    pgd="feint.attacks.gradient:PGD",
    cw="feint.attacks.gradient:CarliniWagner",
    mad="feint.attacks.gradient:MAD",
    fgsmlw="feint.attacks.gradient:LocalWorst",
    critic="feint.attacks.gradient:Critic",
    square="feint.attacks.square:Square",
    skip="feint.attacks.timed:Skip",
    st="feint.attacks.timed:StrategicallyTimed",
    edge="feint.attacks.edge:Edge",
    aat="feint.attacks.aat:AAT",
    copycat="feint.attacks.masks.copycat:CopyCAT",
    uap="feint.attacks.masks.uap:UAP",
    lookahead="feint.attacks.lookahead:Lookahead",
    pa_ad="feint.attacks.adversaries.directing:PAAD",
    tsge="feint.attacks.adversaries.directing:TSGE",
    sa_rl="feint.attacks.adversaries.perturbing:SARL",
    pia="feint.attacks.adversaries.illusory:PIA",
    advrl_gan="feint.attacks.adversaries.gan:AdvRLGAN",
    robust_sarsa="feint.attacks.offline.sarsa:RobustSarsa",
    bcq="feint.attacks.offline.bcq:BCQ",
    auto="feint.attacks.auto:Auto",
)


class NamedAttack:
    """An attack with the name under which it is registered, written `name` or `{name: {setting: value}}`."""

    _label = ""

    def __init__(self, written: Any) -> None:
        if isinstance(written, str):
            written = {written: None}
        if not isinstance(written, dict) or len(written) != 1:
            raise InputError(f"write an attack as `pgd` or `{{pgd: {{steps: 20}}}}`, not {written!r:.60}")
        ((name, settings),) = written.items()
        self.name = str(name).strip().lower()
        kind = ATTACKS[self.name]
        with located(self.name):
            self.attack = kind.parse({} if settings is None else settings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedAttack) and self.written() == other.written()

    def __hash__(self) -> int:
        return hash(digest(self.written()))

    def written(self) -> dict[str, Any]:
        return {self.name: self.attack.model_dump(mode="json", include={"load"} if self.loads else None)}

    def identity(self) -> dict[str, Any]:
        """A loaded attack is known by its folder's content, so the path is left out."""
        settings = self.attack.model_dump(mode="json", exclude={"load"} if self.loads else None)
        return {"name": self.name, "version": self.attack.version, **settings}

    @property
    def loads(self) -> str | None:
        return self.attack.load if isinstance(self.attack, Learned) else None

    @property
    def built_in(self) -> bool:
        return type(self.attack).__module__.startswith("feint.")

    def changed(self, attack: Attack) -> "NamedAttack":
        named = copy.copy(self)
        named.attack = attack
        vars(named).pop("label", None)
        return named

    def sized(self, pixels: bool, offers: Set[str]) -> "NamedAttack":
        """With its open settings filled in. It keeps the label of what the user wrote."""
        if not isinstance(self.attack, Learned) or self.loads:
            return self
        named = self.changed(self.attack.sized(pixels, offers))
        named._label = self.label
        return named

    @cached_property
    def label(self) -> str:
        """The name, with any settings that are not the default."""
        changed = self.attack.model_dump(mode="json", exclude_defaults=True)
        if self.loads:
            changed["load"] = Path(self.loads).name
        text = ", ".join(_assignments(self.attack, changed))
        return self._label or (f"{self.name}({text})" if text else self.name)


def _assignments(settings: Settings, changed: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in changed.items():
        part = getattr(settings, key)
        if isinstance(part, Settings):
            yield from _assignments(part, value, f"{prefix}{key}.")
        elif isinstance(part, tuple) and part and isinstance(part[0], NamedAttack):
            yield f"{prefix}{key}={'+'.join(named.label for named in part)}"
        else:
            yield f"{prefix}{key}={value}"


AttackChoice = Annotated[NamedAttack, PlainValidator(NamedAttack), PlainSerializer(NamedAttack.written)]
