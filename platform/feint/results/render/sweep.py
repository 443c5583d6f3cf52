"""A sweep's trials as a table, and their score against each setting and against the time of a perturbation."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from feint.metrics import Metric
from feint.results.formatting import success
from feint.results.grouping import grouped
from feint.results.render.blocks import Chart, Table, entries, estimate_entry
from feint.results.render.style import COLOURS, chart
from feint.results.trials import differences, mean_of, metric_of_trials, ranked
from feint.tuning.space import shown
from feint.tuning.trial import Trial

_TRIALS_SHOWN = 30
_MAX_LABELS = 12
_TRIAL_COLOUR = COLOURS[2]
_WINNER_COLOUR = COLOURS[5]


def trial_table(trials: Sequence[Trial], keys: Sequence[str]) -> Table:
    """The strongest trials, for reading."""
    order = ranked(trials) + [trial for trial in trials if trial.status != "ok"]
    rows = []
    for place, trial in enumerate(order[:_TRIALS_SHOWN], 1):
        setting = str(trial.number), *(shown(trial.point[key]) for key in keys)
        if trial.status == "ok":
            hits = "" if trial.success_rate is None else success(trial.success_rate)
            rows.append(entries(str(place), *setting, estimate_entry(mean_of(trial), hits), f"{trial.attack_ms:.3g}"))
        else:
            rows.append(entries("", *setting, trial.status, ""))
    names = (key.removeprefix("attacks.") for key in keys)
    header = ["rank", "trial", *names, f"selection {metric_of_trials(trials).name}", "ms a step"]
    title = f"Trials, the strongest {_tuned(trials)} first"
    return Table(title, header, rows, _notes(trials), text_columns=range(2, 2 + len(keys)))


def _tuned(trials: Sequence[Trial]) -> str:
    return "defence" if any(trial.tunes == "defense" for trial in trials) else "attack"


def _notes(trials: Sequence[Trial]) -> list[str]:
    failures = grouped((trial.reason, str(trial.number)) for trial in trials if trial.status == "failed")
    done = ranked(trials)
    over = "repeats" if any(len(trial.returns) > 1 for trial in done) else "episodes"
    targeted = any(trial.success_rate is not None for trial in done)
    metric = metric_of_trials(trials)
    stronger = "More success" if targeted else f"A {metric.worse_word} {metric.name}"
    meaning = "a stronger attack" if _tuned(trials) == "attack" else "a weaker defence"
    gaps = differences(trials)
    ties = [str(trial) for trial, gap in gaps.items() if not (gap.low > 0 or gap.high < 0)][:_TRIALS_SHOWN]
    return [
        *(f"trial {', '.join(numbers)} failed: {reason}" for reason, numbers in failures.items()),
        f"{len(trials)} trials [95% interval over {over}]. {stronger} is {meaning}.",
        *([f"Seed by seed, these trials cannot be told from the winner: {', '.join(ties)}."] if ties else []),
    ]


def trial_charts(trials: pd.DataFrame, keys: Sequence[str], metric: Metric) -> dict[str, Chart]:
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
