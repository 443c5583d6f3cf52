"""Detectors of attacked observations, by name."""

from feint.base.registry import Registry
from feint.detectors.base import Detector
from feint.usercode.named import Named

DETECTORS: Registry[type[Detector]] = Registry(
    "detector",
    eps_ad="feint.detectors.eps_ad:EPSAD",
    layer_regression="feint.detectors.layers:LayerRegression",
)


class NamedDetector(Named[Detector]):
    registry = DETECTORS
    example = "a detector as `eps_ad` or `{eps_ad: {false_alarm: 0.01}}`"

    def _check(self) -> None:
        self.settings.check_class()
