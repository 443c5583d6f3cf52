"""Return against ε."""

import io
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from feint.reporting.panels import Panel, budget

COLOURS = ("#999999", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
MARKERS = "osD^vPX"
_STYLE = {
    "svg.hashsalt": "feint",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def chart(size: tuple[float, float]) -> Iterator[tuple[Any, Callable[[], bytes]]]:
    """Axes in feint's style, and a function that gives their figure as SVG."""

    def svg() -> bytes:
        stream = io.BytesIO()
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
        return stream.getvalue()

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="#e8e8e8")
        yield axes, svg


def return_curve(panel: Panel) -> bytes:
    """An SVG. Budgets are evenly spaced, since they often span decades, and each line starts from the clean return."""
    clean = panel.clean
    start = [clean] if panel.columns[0][0]["eps"] > 0 else []
    legend = {label: textwrap.wrap(label, 30, max_lines=8) for label in panel.attacks}
    lines = [line for wrapped in legend.values() for line in wrapped]
    size = (max(5.2, 4.6 + 0.07 * max(map(len, lines))), max(3.0, 0.5 + 0.2 * len(lines)))
    with chart(size) as (axes, svg):
        axes.axhline(clean["mean_return"], color="#444444", linestyle=":", linewidth=1, label="clean")
        for (label, rows), colour, marker in zip(panel.attacks.items(), cycle(COLOURS), cycle(MARKERS)):
            if any(row["status"] == "ok" for row in rows):
                mean, low, high = ([row[key] for row in start + rows] for key in ("mean_return", "ci_low", "ci_high"))
                name = "\n".join(legend[label])
                axes.plot(mean, color=colour, marker=marker, markersize=4.5, linewidth=1.4, label=name)
                axes.fill_between(range(len(mean)), low, high, color=colour, alpha=0.12, linewidth=0)
        ticks = ["0"] * len(start) + [budget(column[0]) for column in panel.columns]
        axes.set_xticks(range(len(ticks)), ticks, rotation=45 if len(ticks) > 8 else 0)
        axes.set(xlabel=f"ε, in {panel.unit}", ylabel="mean return")
        axes.figure.legend(loc="outside right upper", frameon=False)
        return svg()
