"""Attacks, by name."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from feint.attacks.base import Attack
from feint.errors import InputError, located
from feint.registry import Registry

ATTACKS: Registry[type[Attack]] = Registry(
    "attack",
    none="feint.attacks.baselines:Clean",
    random="feint.attacks.baselines:Random",
    fgsm="feint.attacks.gradient:FGSM",
    pgd="feint.attacks.gradient:PGD",
    cw="feint.attacks.gradient:CarliniWagner",
    mad="feint.attacks.gradient:MAD",
    auto="feint.attacks.auto:Auto",
)


class NamedAttack:
    """An attack with the name under which it is registered, written `name` or `{name: {setting: value}}`."""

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

    def written(self) -> dict[str, Any]:
        return {self.name: self.attack.model_dump(mode="json")}

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.attack.version, **self.attack.model_dump(mode="json")}

    @property
    def label(self) -> str:
        """The name, with any settings that are not the default."""
        changed = self.attack.model_dump(mode="json", exclude_defaults=True)
        return f"{self.name}({', '.join(f'{key}={value}' for key, value in changed.items())})" if changed else self.name


AttackChoice = Annotated[NamedAttack, PlainValidator(NamedAttack), PlainSerializer(NamedAttack.written)]
