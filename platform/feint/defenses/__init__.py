"""Defences at test time, by name. Each is a policy wrapped round a policy."""

from feint.base.registry import Registry
from feint.defenses.base import Defense
from feint.usercode.named import Named

DEFENSES: Registry[type[Defense]] = Registry(
    "defense",
    none="feint.defenses.base:Undefended",
    median="feint.defenses.median:Median",
    smoothing="feint.defenses.smoothing:Smoothing",
    mimic_diffusion="feint.defenses.purification:MimicDiffusion",
)


class NamedDefense(Named[Defense]):
    registry = DEFENSES
    example = "a defence as `median`, `{median: {adaptive: false}}` or `file.py:Class`"
    public_base = Defense

    def _check(self) -> None:
        self.settings.check_class()
