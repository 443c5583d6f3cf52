"""Detectors of attacked observations, by name."""

from feint.detectors.base import Detector
from feint.named import Named
from feint.registry import Registry

DETECTORS: Registry[type[Detector]] = Registry(
    "detector",
    eps_ad="feint.detectors.eps_ad:EPSAD",
    layer_regression="feint.detectors.layers:LayerRegression",
)


class NamedDetector(Named[Detector]):
    registry, example = DETECTORS, "a detector as `eps_ad` or `{eps_ad: {false_alarm: 0.01}}`"
