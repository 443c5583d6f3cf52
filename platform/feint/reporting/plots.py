"""The figures of a run."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.ticker import PercentFormatter

from feint.reporting.panels import Panel, Row, budget
from feint.reporting.style import COLOURS, chart, short, strokes, styled

Lines = Mapping[str, Sequence[Sequence[float]]]
"""Points by label."""


def captions(rows: Sequence[Row]) -> list[str]:
    """An attack's settings are shown only where they tell two apart. The tables have them all."""
    names = [row["label"].partition("(")[0] for row in rows]
    return [name if names.count(name) == 1 else row["label"] for name, row in zip(names, rows, strict=True)]


def return_curve(panel: Panel) -> Figure:
    """Budgets are evenly spaced, since they often span decades, and each line starts from the clean return."""
    clean = panel.clean
    if len(panel.columns) == 1:
        ends = [(row["mean_return"], row["ci_low"], row["ci_high"]) for row in panel.strongest]
        points = dict(zip(captions(panel.strongest), ends, strict=True))
        return dots(points, f"mean return at ε = {budget(panel.rows[0])}; dotted is clean", clean["mean_return"])
    start = [clean] if panel.columns[0][0]["eps"] > 0 else []
    legend = {label: textwrap.wrap(label, 30, max_lines=8) for label in panel.attacks}
    lines = [line for wrapped in legend.values() for line in wrapped]
    with chart((max(5.2, 4.6 + 0.07 * max(map(len, lines))), max(3.0, 0.5 + 0.2 * len(lines)))) as axes:
        axes.axhline(clean["mean_return"], color="#444444", linestyle=":", linewidth=1, label="clean")
        for (label, rows), stroke in zip(panel.attacks.items(), strokes(), strict=False):
            if any(row["status"] == "ok" for row in rows):
                mean, low, high = ([row[key] for row in start + rows] for key in ("mean_return", "ci_low", "ci_high"))
                axes.plot(mean, label="\n".join(legend[label]), **stroke)
                axes.fill_between(range(len(mean)), low, high, color=stroke["color"], alpha=0.12, linewidth=0)
        ticks = ["0"] * len(start) + [budget(column[0]) for column in panel.columns]
        axes.set_xticks(range(len(ticks)), ticks, rotation=45 if len(ticks) > 8 else 0)
        axes.set(xlabel=f"ε, in {panel.unit}", ylabel="mean return")
        axes.figure.legend(loc="outside right upper", frameon=False)
        return axes.figure


def dots(points: Mapping[str, Sequence[float]], title: str, reference: float) -> Figure:
    """Each point is a value and the ends of its interval."""
    value, low, high = np.array(list(points.values())).T
    with chart((5.4, 0.9 + 0.22 * len(points)), "x") as axes:
        axes.axvline(reference, color="#444444", linestyle=":", linewidth=1)
        axes.hlines(range(len(points)), low, high, color=COLOURS[2])
        axes.plot(value, range(len(points)), "o", color=COLOURS[2], markersize=4.5)
        axes.set_yticks(range(len(points)), map(short, points))
        axes.set(xlabel=title, ylim=(len(points) - 0.5, -0.5))
        return axes.figure


def reward_strips(rows: Sequence[Row]) -> Figure:
    """A strip for each cell, coloured by the reward at each step of its first episode."""
    strips = [
        (np.array(row["glimpse"]["rewards"]), row["glimpse"]["stride"], row["played"][0]["length"]) for row in rows
    ]
    edges = [np.minimum(stride * np.arange(len(sums) + 1), length) for sums, stride, length in strips]
    rewards = [sums / np.diff(steps) for (sums, *_), steps in zip(strips, edges, strict=True)]
    limit = max(float(np.abs(values).max()) for values in rewards) or 1
    with chart((6.4, 1.3 + 0.22 * len(rows)), None) as axes:
        for index, (steps, values) in enumerate(zip(edges, rewards, strict=True)):
            mesh = axes.pcolormesh(
                steps, [index - 0.4, index + 0.4], [values], cmap="PuOr", vmin=-limit, vmax=limit, rasterized=True
            )
        axes.set_yticks(range(len(rows)), map(short, captions(rows)))
        axes.set(
            xlabel="step of the first episode; grey is after its end", ylim=(len(rows) - 0.5, -0.5), facecolor="#c8c8c8"
        )
        axes.figure.colorbar(mesh, label="reward a step")
        return axes.figure


def curves(lines: Lines, x: str, y: str) -> Figure:
    with chart((6.4, max(2.8, 0.5 + 0.2 * len(lines)))) as axes:
        for (label, points), stroke in zip(lines.items(), strokes(), strict=False):
            axes.plot(*zip(*points, strict=True), label=short(label, 32), markevery=-(-len(points) // 8), **stroke)
        axes.set(xlabel=x, ylabel=y)
        axes.figure.legend(loc="outside right upper", frameon=False)
        return axes.figure


def detection_scatter(rows: Sequence[Row]) -> Figure:
    """Of one detector. An attacker wants the lower left."""
    lines: dict[str, list[tuple[float, float]]] = {}
    for row in sorted(rows, key=lambda row: row["eps"]):
        lines.setdefault(row["label"], []).append((row["detection_rate"], row["mean_return"]))
    figure = curves(lines, f"detected by {short(rows[0]['detector'])}; dotted is the false-alarm rate", "mean return")
    with styled():
        (axes,) = figure.axes
        axes.axvline(rows[0]["false_alarm"], color="#444444", linestyle=":", linewidth=1)
        axes.set_xlim(-0.03, 1.03)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def frame_panel(rows: Sequence[Row]) -> Figure:
    """A column for each attack: the clean frame, the attacked one, and the perturbation, stretched round grey."""
    with styled():
        figure = Figure(figsize=(0.4 + 1.25 * len(rows), 4.3), layout="constrained")
        grid = figure.subplots(3, len(rows), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for column, row, caption in zip(grid.T, rows, captions(rows), strict=True):
            png = imread(io.BytesIO(base64.b64decode(row["glimpse"]["frames"])))
            for axes, view in zip(column, np.hsplit(png, 3), strict=True):
                axes.imshow(view, interpolation="none")
            column[0].set_title(short(caption, 16), fontsize=9)
            column[2].set_xlabel(f"MSE {row['mse']:.2g}\nSSIM {row['ssim']:.3f}")
        for axes, name in zip(grid[:, 0], ("clean", "attacked", "perturbation"), strict=True):
            axes.set_ylabel(name)
        return figure
