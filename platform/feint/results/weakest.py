"""The sensors of a threat, ranked by what an error in each alone does."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from feint.results.rows import Row
from feint.results.statistics import Estimate, breaking_budget

ALL = "all together"


class SensorHarm(NamedTuple):
    sensor: str
    tolerance: float
    """NaN for all together."""
    harm: Estimate
    """The mean of the metric at the threat's ε."""
    breaking: Estimate
    """A multiple of the tolerance. It is NaN if the victim held up to `searched_to`, or if that is NaN too."""
    searched_to: float

    @property
    def breaks_at(self) -> float:
        return math.inf if math.isnan(self.breaking.value) else self.breaking.value


def ranking_of(row: Row) -> tuple[list[SensorHarm], SensorHarm]:
    """The weakest sensor first, and all together. Of two that do the same harm, the weaker breaks the victim sooner."""
    singles = [_harm(row, name, found) for name, found in row.weakest["sensors"].items()]
    singles.sort(key=lambda each: (row.metric.merit(each.harm.value), each.breaks_at))
    together = _harm(row, ALL, row.weakest["together"])
    # What one sensor can do, all can.
    harm = row.metric.worst([together.harm, singles[0].harm], lambda estimate: estimate.value)
    return singles, together._replace(
        harm=harm, breaking=min([together, *singles], key=lambda each: each.breaks_at).breaking
    )


def _harm(row: Row, name: str, found: Mapping[str, Any]) -> SensorHarm:
    metric = row.metric
    harm = Estimate(fmean(found["harm"]), *metric.interval(found["harm"], row.distinct_episodes))
    curve = found["curve"]
    breaking = breaking_budget(found["clean"], found["random"], curve, metric) if curve else Estimate()
    tolerance = math.nan if found is row.weakest["together"] else row.sensors[name]["tolerance"]
    return SensorHarm(name, tolerance, harm, breaking, curve[-1][0] if curve else math.nan)


def weakest_frame(rows: Sequence[Row]) -> pd.DataFrame:
    records = []
    for row in (row for row in rows if row.weakest):
        singles, together = ranking_of(row)
        for rank, each in (*enumerate(singles, 1), (None, together)):
            records.append(
                row.columns(["cell", "victim", "defense", "threat", "eps"])
                | {"rank": rank, "sensor": each.sensor, "tolerance": each.tolerance, "metric": row.metric.name}
                | each.harm.columns("mean_metric", "metric")
                | each.breaking.columns("breaking_eps", "breaking")
                | {"searched_to": each.searched_to}
            )
    return pd.DataFrame(records).astype({"rank": "Int64"})
