"""A metric that the environment itself reports, in each step's `info`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from feint.base.errors import StepError
from feint.metrics import Episode, Metric, Tally
from feint.simulators.infos import number_in
from feint.simulators.protocol import Outcome

Reduction: TypeAlias = Literal["sum", "mean", "max", "min", "last", "any"]
_IN_WORDS = {"sum": "total", "max": "peak", "min": "lowest", "last": "final"}


@dataclass(frozen=True, kw_only=True)
class Info(Metric):
    name: str
    """The key, dotted where dicts are nested. A step without it does not count."""
    worse: Literal["low", "high"]
    reduce: Reduction

    @property
    def label(self) -> str:
        return f"{_IN_WORDS.get(self.reduce, self.reduce)} {self.name}"

    def of(self, episode: Episode) -> float:
        others = episode.get("other_metrics", ())
        return others[self.label] if self.label in others else episode["metric"]

    def tallied(self, tally: Tally, step: Outcome, over: np.ndarray) -> Tally:
        values = step.infos.numbers(self.name)
        given = ~np.isnan(values)
        readings = tally.readings + given
        if self.reduce not in ("sum", "any") and (over & (readings == 0)).any():
            raise StepError(f"an episode ended with no `{self.name}` in its info; give it at every step")
        return Tally(np.where(given, self._reduced(tally.so_far, values, readings), tally.so_far), readings)

    def _reduced(self, so_far: np.ndarray, values: np.ndarray, readings: np.ndarray) -> np.ndarray:
        match self.reduce:
            case "sum":
                return so_far + values
            case "any":
                return np.maximum(so_far, values != 0)
            case "mean":
                return so_far + (values - so_far) / np.maximum(readings, 1)
            case "last":
                return values
        extreme = np.maximum if self.reduce == "max" else np.minimum
        return np.where(readings == 1, values, extreme(so_far, values))

    @property
    def floor(self) -> float | None:
        return float(self.worse == "high") if self.reduce == "any" else None

    def lacking(self, info: Mapping[str, Any]) -> str:
        if not math.isnan(number_in(info, self.name)):
            return ""
        return f"no `{self.name}`; its keys are {', '.join(map(str, info)) or 'none'}"

    def written(self) -> dict[str, str]:
        return {"info": self.name, "reduce": self.reduce, "worse": self.worse}

    def is_rate(self, values: Iterable[float]) -> bool:
        return set(values) <= {0, 1}
