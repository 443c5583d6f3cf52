"""A sweep's score against each setting, and against the time that a perturbation takes."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from feint.metrics import RETURN, Metric
from feint.results.render.blocks import Chart
from feint.results.render.style import COLOURS, chart

_MAX_LABELS = 12
_TRIAL_COLOUR = COLOURS[2]
_WINNER_COLOUR = COLOURS[5]


def trial_charts(trials: pd.DataFrame, keys: Sequence[str], metric: Metric = RETURN) -> dict[str, Chart]:
    """For each swept key, and for `cost`. `trials` is `trials.csv`."""
    scored = trials[trials["status"] == "ok"]
    if scored.empty:
        return {}
    plots = {key: partial(_setting_plot, scored, key, metric) for key in keys}
    plots["cost"] = partial(_cost_plot, scored, keys, metric)
    return {name: Chart(f"{metric.name.capitalize()} by {name}", plot) for name, plot in plots.items()}


def _points(axes: Any, x: np.ndarray, trials: pd.DataFrame, metric: Metric) -> None:
    mean = trials["selection_return"].to_numpy(float)
    won = trials["rank"].to_numpy(int) == 1
    for rows, colour, marker, label in ((~won, _TRIAL_COLOUR, "o", None), (won, _WINNER_COLOUR, "D", "winner")):
        axes.vlines(x[rows], trials["ci_low"][rows], trials["ci_high"][rows], color=colour, linewidth=1, alpha=0.6)
        axes.plot(x[rows], mean[rows], marker, color=colour, markersize=4.5, label=label)
    axes.set_ylabel(f"{metric.name} on selection seeds, 95% interval")
    axes.figure.legend(loc="outside upper right", frameon=False)


def _setting_plot(trials: pd.DataFrame, key: str, metric: Metric) -> Figure:
    """Listed values are evenly spaced. Trials that share one differ in another setting, and stand side by side."""
    values = trials[key]
    numeric = pd.api.types.is_numeric_dtype(values)
    distinct = sorted(values.unique()) if numeric else list(values.unique())
    with chart((max(5.2, 0.5 * min(len(distinct), 24)), 3.4)) as axes:
        if numeric and len(distinct) > _MAX_LABELS:
            x = values.to_numpy(float)
            axes.set_xscale("log" if x.min() > 0 and x.max() > 30 * x.min() else "linear")
        else:
            groups = trials.groupby(key, sort=False)[key]
            offset = (groups.cumcount() + 0.5) / groups.transform("size") - 0.5
            x = (values.map(distinct.index) + 0.5 * offset).to_numpy(float)
            ticks = [f"{value:g}" if numeric else textwrap.fill(str(value), 14, max_lines=5) for value in distinct]
            axes.set_xticks(range(len(distinct)), ticks)
            axes.set_xlim(-0.5, len(distinct) - 0.5)
        _points(axes, x, trials, metric)
        axes.set_xlabel(key)
        return axes.figure


def _cost_plot(trials: pd.DataFrame, keys: Sequence[str], metric: Metric) -> Figure:
    with chart((5.2, 3.4)) as axes:
        _points(axes, trials["attack_ms"].to_numpy(float), trials, metric)
        if len(trials) <= _MAX_LABELS:
            for row in trials.to_dict("records"):
                label = textwrap.shorten(", ".join(str(row[key]) for key in keys), 24, placeholder="…")
                point = (row["attack_ms"], row["selection_return"])
                axes.annotate(label, point, (5, 3), textcoords="offset points", fontsize=8)
        axes.margins(x=0.15)
        axes.set_xlabel("milliseconds for each step's perturbation")
        return axes.figure
