"""Defences in training."""

from feint.base.named import Named
from feint.base.registry import Registry
from feint.training.hardening.base import Hardening

HARDENINGS: Registry[type[Hardening]] = Registry(
    "training_defense",
    adversarial="feint.training.hardening.adversarial:Adversarial",
    sa_mdp="feint.training.hardening.regulariser:SAMDP",
    alternating="feint.training.hardening.alternating:Alternating",
)


class NamedHardening(Named[Hardening]):
    registry, example = HARDENINGS, "a defence as `{sa_mdp: {eps: 0.1}}`"
