"""Defences in training."""

from feint.base.registry import Registry
from feint.training.defenses.base import Hardening
from feint.usercode.named import Named

HARDENINGS: Registry[type[Hardening]] = Registry(
    "training_defense",
    adversarial="feint.training.defenses.adversarial:Adversarial",
    sa_mdp="feint.training.defenses.regulariser:SAMDP",
    alternating="feint.training.defenses.alternating:Alternating",
)


class NamedHardening(Named[Hardening]):
    registry, example = HARDENINGS, "a defence as `{sa_mdp: {eps: 0.1}}`"
