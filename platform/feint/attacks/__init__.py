"""Attacks, by name."""

from collections.abc import Set
from pathlib import Path
from typing import Any, Self

from feint.attacks.base import Attack
from feint.base.identity.plug_ins import code_of
from feint.base.named import Named
from feint.base.registry import Registry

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
    skip="feint.attacks.timed.base:Skip",
    st="feint.attacks.timed.base:StrategicallyTimed",
    edge="feint.attacks.timed.edge:Edge",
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


class NamedAttack(Named[Attack]):
    registry, example = ATTACKS, "an attack as `pgd` or `{pgd: {steps: 20}}`"

    @property
    def attack(self) -> Attack:
        return self.settings

    @property
    def loads(self) -> str | None:
        return self.attack.loads

    def _stated(self) -> dict[str, Any]:
        return self.attack.model_dump(mode="json", include={"load"} if self.loads else None)

    def _unusual(self) -> dict[str, Any]:
        return super()._unusual() | ({"load": Path(self.loads).name} if self.loads else {})

    def identity(self) -> dict[str, Any]:
        """A loaded attack is known by its folder's content, so the path is left out."""
        settings = self.attack.model_dump(mode="json", exclude={"load"} if self.loads else None)
        return {"name": self.name, "version": self.attack.version, **settings, **code_of(self)}

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        """With its open settings filled in."""
        return self if self.loads else self.filled(self.attack.sized(pixels, offers))
