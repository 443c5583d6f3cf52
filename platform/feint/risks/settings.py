"""What counts as a failure, and how well its chance is to be known."""

import re
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from feint.base.settings import Count, Number, Positive, Settings
from feint.metrics import SUCCESS, Metric
from feint.metrics.info import Info
from feint.rollout.stepper import Transition

_BUDGET, _BUDGET_ON_PIXELS = 5_000_000, 500_000
_NEVER_MENDS = {("any", "high"), ("max", "high"), ("min", "low")}


def _share(written: Any) -> Any:
    percent = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", written) if isinstance(written, str) else None
    return float(percent[1]) / 100 if percent else written


class RiskSettings(Settings):
    """How often each victim fails when every part of a threat follows its `distribution`."""

    below: Number | None = None
    """An episode also fails if its `metric` is worse than this: lower, or higher where high is worse."""
    budget: Count | None = None
    """Simulated steps for each victim, threat and ε, with the learning. Unless given 5,000,000, on images a tenth."""
    precision: Annotated[Positive, Field(le=1), BeforeValidator(_share)] = 0.3
    """It stops once both ends of the 95% interval are within this share of the estimate, such as `30%` or 0.3."""
    plain: bool = False
    """Never split. That rules out failures which give no warning too, and needs far more steps."""

    def steps(self, pixels: bool) -> int:
        return self.budget or (_BUDGET_ON_PIXELS if pixels else _BUDGET)

    def threshold(self, metric: Metric) -> float | None:
        """A flag needs none."""
        is_flag = isinstance(metric, Info) and metric.reduce == "any"
        return 0.5 if is_flag and self.below is None else self.below


RiskChoice = Annotated[RiskSettings | None, BeforeValidator(lambda x: {} if x is True else None if x is False else x)]


class Criterion(NamedTuple):
    """Of a failure."""

    metric: Metric
    threshold: float | None
    needs_success: bool
    """Whether an episode that ends without any flag of success has failed, as one whose flag is false has."""

    def failed(self, step: Transition) -> np.ndarray:
        """For each row: whether its episode has just ended in a failure."""
        unsuccessful = step.won != 1 if self.needs_success else step.won == 0
        return step.over & (unsuccessful | self._is_past(step))

    def doomed(self, step: Transition) -> np.ndarray:
        """The same, or that no later step can save it."""
        metric = self.metric
        never_mends = isinstance(metric, Info) and (metric.reduce, metric.worse) in _NEVER_MENDS
        if not never_mends:
            return self.failed(step)
        return self.failed(step) | (self._is_past(step) & ~np.isnan(step.infos.numbers(metric.name)))

    def is_shown_by(self, episode: dict[str, Any]) -> bool:
        is_past = self.threshold is not None and self.metric.is_worse(self.metric.of(episode), self.threshold)
        return is_past or not episode.get("won", not self.needs_success)

    def _is_past(self, step: Transition) -> np.ndarray:
        if self.threshold is None:
            return np.zeros(len(step.over), bool)
        return self.metric.merit(step.so_far) < self.metric.merit(self.threshold)

    def __str__(self) -> str:
        if self.threshold is None or self.metric == SUCCESS:
            return "it does not succeed at its task"
        side = "below" if self.metric.worse == "low" else "above"
        past = f"its {self.metric.name} is {side} {self.threshold:g}"
        return f"{past}, or it does not succeed at its task" if self.needs_success else past
