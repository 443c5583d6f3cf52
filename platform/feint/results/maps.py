"""Where a victim holds, over a grid of two parameters."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from feint.results.rows import Row
from feint.suite.drivers.breaking import surplus


class ParameterMap(NamedTuple):
    """Its arrays have a row for each value of the first parameter, and a column for each of the second."""

    row: Row
    axes: dict[str, np.ndarray]
    """The rising values of each parameter, in its own units."""
    means: np.ndarray

    @classmethod
    def of(cls, row: Row) -> Self:
        """Levels that came to the same value, as those of a short delay do, count once."""
        distinct = {name: np.unique(values, return_index=True) for name, values in row.map["axes"]}
        means = np.mean(row.map["values"], -1)[np.ix_(*(first for _, first in distinct.values()))]
        return cls(row, {name: values for name, (values, _) in distinct.items()}, means)

    @property
    def episodes(self) -> int:
        """At each point."""
        return len(self.row.map["clean"])

    @property
    def bar(self) -> float:
        """Halfway from the clean mean to that of random actions."""
        return fmean(self.row.map["clean"] + self.row.map["random"])

    @property
    def shows_skill(self) -> bool:
        return self.row.metric.is_worse(self.bar, fmean(self.row.map["clean"]))

    @property
    def holds(self) -> np.ndarray:
        """Where the victim is no better than random actions, there is no such bar, and it holds nowhere."""
        clean, random = (fmean(self.row.map[name]) for name in ("clean", "random"))
        return (surplus(self.row.metric, self.means, clean, random) > 0) & self.shows_skill

    def records(self) -> Iterator[dict[str, Any]]:
        shared, holds = self.row.columns(["cell", "victim", "defense", "threat", "eps"]), self.holds
        for point in np.ndindex(self.means.shape):
            values = {f"parameter_{name}": axis[at] for (name, axis), at in zip(self.axes.items(), point, strict=True)}
            figures = {"metric": self.row.metric.name, "mean_metric": self.means[point], "episodes": self.episodes}
            yield shared | values | figures | {"holds": holds[point]}


def maps_of(rows: Sequence[Row]) -> list[ParameterMap]:
    return [ParameterMap.of(row) for row in rows if row.map]


def maps_frame(maps: Sequence[ParameterMap]) -> pd.DataFrame:
    return pd.DataFrame([record for each in maps for record in each.records()])
