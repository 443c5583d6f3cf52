"""The figures of a run."""

import base64
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.ticker import PercentFormatter

from feint.results.detections import Detection
from feint.results.formatting import budget
from feint.results.grouping import grouped
from feint.results.panels import Panel
from feint.results.render.style import COLOURS, chart, line_styles, shortened, styled
from feint.results.replay.video import stills
from feint.results.rows import Row

Lines = Mapping[str, Sequence[Sequence[float]]]
"""Points by label. After its x and y, a point may have the ends of an interval."""


def captions(rows: Sequence[Row]) -> list[str]:
    """An attack's settings are shown only where they tell two apart. The tables have them all."""
    names = [row.label.partition("(")[0] for row in rows]
    return [name if names.count(name) == 1 else row.label for name, row in zip(names, rows, strict=True)]


def mean_against_eps(panel: Panel) -> Figure:
    """Budgets are evenly spaced, since they often span decades, and each line starts from the clean mean."""
    clean = panel.clean
    measure = f"mean {clean.metric.name}"
    if len(panel.cases) == 1:
        ran = panel.at_largest_eps
        points = {caption: row.estimate for caption, row in zip(captions(ran), ran, strict=True)}
        return dot_plot(points, f"{measure} at ε = {budget(panel.first)}; dotted is clean", clean.mean)
    start = [clean] if panel.cases[0].first.eps > 0 else []
    lines = {
        label: [(place, *row.estimate) for place, row in enumerate(start + rows)] if any(row.ok for row in rows) else []
        for label, rows in panel.attacks.items()
    }
    ticks = ["0"] * len(start) + [budget(case.first) for case in panel.cases]
    figure = curves(lines, f"ε, in {panel.unit}", measure, {"clean": clean.mean})
    with styled():
        figure.axes[0].set_xticks(range(len(ticks)), ticks, rotation=45 if len(ticks) > 8 else 0)
    return figure


def dot_plot(points: Mapping[str, Sequence[float]], title: str, reference: float) -> Figure:
    """Each point is a value and the ends of its interval."""
    value, low, high = np.array(list(points.values())).T
    with chart((5.4, 0.9 + 0.22 * len(points)), "x") as axes:
        axes.axvline(reference, color="#444444", linestyle=":", linewidth=1)
        axes.hlines(range(len(points)), low, high, color=COLOURS[2])
        axes.plot(value, range(len(points)), "o", color=COLOURS[2], markersize=4.5)
        axes.set_yticks(range(len(points)), map(shortened, points))
        axes.set(xlabel=title, ylim=(len(points) - 0.5, -0.5))
        return axes.figure


def reward_strips(rows: Sequence[Row]) -> Figure:
    """A strip for each cell, coloured by the reward at each step of its first episode."""
    edges = []
    rewards = []
    for row in rows:
        # A preview holds the sum of the rewards of each `stride` steps.
        sums = np.array(row.preview["rewards"])
        edges.append(np.minimum(row.preview["stride"] * np.arange(len(sums) + 1), row.episodes[0]["length"]))
        rewards.append(sums / np.diff(edges[-1]))
    limit = max(float(np.abs(values).max()) for values in rewards) or 1
    with chart((6.4, 1.3 + 0.22 * len(rows)), None) as axes:
        for index, (steps, values) in enumerate(zip(edges, rewards, strict=True)):
            mesh = axes.pcolormesh(
                steps, [index - 0.4, index + 0.4], [values], cmap="PuOr", vmin=-limit, vmax=limit, rasterized=True
            )
        axes.set_yticks(range(len(rows)), map(shortened, captions(rows)))
        axes.set(
            xlabel="step of the first episode; grey is after its end", ylim=(len(rows) - 0.5, -0.5), facecolor="#c8c8c8"
        )
        axes.figure.colorbar(mesh, label="reward a step")
        return axes.figure


def curves(lines: Lines, x: str, y: str, levels: Mapping[str, float] | None = None, xscale: str = "linear") -> Figure:
    """`levels` are drawn across, by label. An empty line is not drawn, but keeps its colour from the others."""
    legend = {label: textwrap.wrap(label, 30, max_lines=8) or [""] for label in lines}
    texts = [text for wrapped in legend.values() for text in wrapped]
    with chart((max(6.0, 4.6 + 0.07 * max(map(len, texts))), max(3.0, 0.5 + 0.2 * len(texts)))) as axes:
        for (label, points), style in zip(lines.items(), line_styles(), strict=False):
            if points:
                across, up, *ends = np.array(points, float).T
                axes.plot(across, up, label="\n".join(legend[label]), markevery=math.ceil(len(up) / 12), **style)
                if ends:
                    axes.fill_between(across, *ends, color=style["color"], alpha=0.12, linewidth=0)
        for (label, level), dashes in zip((levels or {}).items(), (":", "--"), strict=False):
            if not math.isnan(level):
                axes.axhline(level, color="#444444", linestyle=dashes, linewidth=1, label=label)
        axes.set(xlabel=x, ylabel=y, xscale=xscale)
        axes.figure.legend(loc="outside right upper", frameon=False)
        return axes.figure


def detection_scatter(detections: Sequence[Detection]) -> Figure:
    """Of one detector. An attacker wants to do harm and stay to the left."""
    by_eps = sorted(detections, key=lambda found: found.row.eps)
    lines = grouped((found.row.label, (found.detection_rate, found.row.mean)) for found in by_eps)
    first = detections[0]
    across = f"detected by {shortened(first.detector)}; dotted is the false-alarm rate"
    figure = curves(lines, across, f"mean {first.row.metric.name}")
    with styled():
        (axes,) = figure.axes
        axes.axvline(first.false_alarm, color="#444444", linestyle=":", linewidth=1)
        axes.set_xlim(-0.03, 1.03)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def frames(rows: Sequence[Row]) -> Figure:
    """A column for each attack: the clean frame, the attacked one, and the perturbation, stretched round grey."""
    with styled():
        figure = Figure(figsize=(0.4 + 1.25 * len(rows), 4.3), layout="constrained")
        grid = figure.subplots(3, len(rows), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for column, row, caption in zip(grid.T, rows, captions(rows), strict=True):
            png = imread(io.BytesIO(base64.b64decode(row.preview["frames"])))
            for axes, view in zip(column, np.hsplit(png, 3), strict=True):
                axes.imshow(view, interpolation="none")
            column[0].set_title(shortened(caption, 16), fontsize=9)
            column[2].set_xlabel(f"MSE {row.per_perturbed_step('mse'):.2g}\nSSIM {row.per_perturbed_step('ssim'):.3f}")
        for axes, name in zip(grid[:, 0], ("clean", "attacked", "perturbation"), strict=True):
            axes.set_ylabel(name)
        return figure


def film_strip(film: Path, begins: float) -> Figure:
    found = stills(film, 6)
    with styled():
        figure = Figure(figsize=(8, 1.5), layout="constrained")
        for axes, (second, picture) in zip(
            figure.subplots(1, max(len(found), 1), squeeze=False)[0], found, strict=False
        ):
            axes.imshow(picture)
            axes.set_title(f"{begins + second:.1f} s", fontsize=8)
            axes.axis("off")
        return figure
