"""Figures from a paper, which a suite carries for the report."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from feint.base.errors import unknown
from feint.base.settings import Keyword, Name, Number, Settings

_METRICS = ("mean_return", "attack_ms", "success_rate")


class Published(Settings):
    """One column of a paper's table. A key that is left out matches every cell."""

    source: Name
    """Such as `Table II`."""
    victim: Name
    """One of the suite's."""
    access: Annotated[Literal["white_box", "query", "black_box"], Keyword] | None = None
    """Of the threat."""
    eps: Number | None = None
    """Of the threat."""
    defense: Name | None = None
    """The name of a defence at test time, or `none`."""
    metric: Name = "mean_return"
    """`mean_return`, `attack_ms`, `success_rate`, or a detector for its detection rate."""
    values: dict[Name, Number]
    """By each attack's label or name. `none` is the clean run."""

    def check(self, victims: Collection[str], detectors: Sequence[str]) -> None:
        if self.victim not in victims:
            raise unknown("victim", self.victim, victims)
        metrics = [*_METRICS, *detectors, *(label.partition("(")[0] for label in detectors)]
        if self.metric not in metrics:
            raise unknown("metric", self.metric, metrics)
