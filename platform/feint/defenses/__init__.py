"""Defences at test time, by name. Each is a policy wrapped round a policy."""

from feint.base.named import Named
from feint.base.registry import Registry
from feint.defenses.base import Defense

DEFENSES: Registry[type[Defense]] = Registry(
    "defense",
    none="feint.defenses.base:Undefended",
    median="feint.defenses.median:Median",
    smoothing="feint.defenses.smoothing:Smoothing",
    mimic_diffusion="feint.defenses.purification:MimicDiffusion",
)


class NamedDefense(Named[Defense]):
    registry, example = DEFENSES, "a defence as `median` or `{median: {adaptive: false}}`"
