"""A sweep's return against each setting, and against the time that a perturbation takes."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from feint.reporting.style import COLOURS, chart, saved

_LABELLED = 12
_TRIAL, _WINNER = COLOURS[2], COLOURS[5]


def _points(axes: Any, x: np.ndarray, trials: pd.DataFrame) -> None:
    mean, won = trials["selection_return"].to_numpy(float), trials["rank"].to_numpy(int) == 1
    for rows, colour, marker, label in ((~won, _TRIAL, "o", None), (won, _WINNER, "D", "winner")):
        axes.vlines(x[rows], trials["ci_low"][rows], trials["ci_high"][rows], color=colour, linewidth=1, alpha=0.6)
        axes.plot(x[rows], mean[rows], marker, color=colour, markersize=4.5, label=label)
    axes.set_ylabel("return on selection seeds, 95% interval")
    axes.figure.legend(loc="outside upper right", frameon=False)


def setting_plot(trials: pd.DataFrame, key: str) -> bytes:
    """Listed values are evenly spaced. Trials that share one differ in another setting, and stand side by side."""
    values, numeric = trials[key], pd.api.types.is_numeric_dtype(trials[key])
    distinct = sorted(values.unique()) if numeric else list(values.unique())
    with chart((max(5.2, 0.5 * min(len(distinct), 24)), 3.4)) as axes:
        if numeric and len(distinct) > _LABELLED:
            x = values.to_numpy(float)
            axes.set_xscale("log" if x.min() > 0 and x.max() > 30 * x.min() else "linear")
        else:
            groups = trials.groupby(key, sort=False)[key]
            aside = (groups.cumcount() + 0.5) / groups.transform("size") - 0.5
            x = (values.map(distinct.index) + 0.5 * aside).to_numpy(float)
            ticks = [f"{value:g}" if numeric else textwrap.fill(str(value), 14, max_lines=5) for value in distinct]
            axes.set_xticks(range(len(distinct)), ticks)
            axes.set_xlim(-0.5, len(distinct) - 0.5)
        _points(axes, x, trials)
        axes.set_xlabel(key)
        return saved(axes.figure)


def cost_plot(trials: pd.DataFrame, keys: Sequence[str]) -> bytes:
    with chart((5.2, 3.4)) as axes:
        _points(axes, trials["attack_ms"].to_numpy(float), trials)
        for row in trials.to_dict("records") if len(trials) <= _LABELLED else ():
            label = textwrap.shorten(", ".join(str(row[key]) for key in keys), 24, placeholder="…")
            axes.annotate(
                label, (row["attack_ms"], row["selection_return"]), (5, 3), textcoords="offset points", fontsize=8
            )
        axes.margins(x=0.15)
        axes.set_xlabel("milliseconds for each step's perturbation")
        return saved(axes.figure)
