"""Figures for attacks that aim at a target, and the masks of universal attacks as pictures."""

import io
import json
import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave
from safetensors import SafetensorError
from safetensors.numpy import load_file

from feint.learning.fitted import MANIFEST, WEIGHTS
from feint.results.formatting import NORMS, access, joined, victim_label
from feint.results.grouping import grouped
from feint.results.panels import Panel
from feint.results.render.blocks import Chart
from feint.results.render.plots import curves
from feint.results.rows import Row

_MAX_PICTURES = 18


def goal_charts(panels: list[Panel]) -> Iterator[Chart]:
    """Of one victim. Cells of different norms come together, to be compared by energy."""
    aiming = ((panel.goal, row) for panel in panels for row in panel.rows if not math.isnan(row.success_rate))
    for goal, rows in grouped(aiming).items():
        for x, y in product(("eps", "energy"), ("success_rate", "mean")):
            title = f"{victim_label(rows[0])}, {goal}: {_axis_label(rows[0], y)} against {_axis_label(rows[0], x)}"
            yield Chart(title, partial(_goal_curve, rows, x, y))


def _axis_label(row: Row, figure: str) -> str:
    return {
        "eps": "ε",
        "energy": "largest L2 norm of a perturbation",
        "success_rate": "success rate",
        "mean": f"mean {row.metric.name}",
    }[figure]


def _goal_curve(rows: list[Row], x: str, y: str) -> Figure:
    """A line for each attack and norm. `x` and `y` name figures of a row."""
    several_surfaces = len({row.surface for row in rows}) > 1
    several_norms = len({row.norm for row in rows}) > 1

    def caption(row: Row) -> str:
        limited = "" if row.access == "white_box" else access(row)
        return joined(row.label[:40], NORMS[row.norm], limited, row.surface if several_surfaces else "", by=", ")

    by_eps = sorted(rows, key=lambda row: row.eps)
    lines = grouped((caption(row), (getattr(row, x), getattr(row, y))) for row in by_eps)
    first = rows[0]
    levels = {"clean": first.clean_mean, "target": first.target_mean.value} if y == "mean" else {}
    scale = "log" if x == "eps" and several_norms else "linear"
    return curves(lines, _axis_label(first, x), _axis_label(first, y), levels, scale)


def mask_pictures(folder: Path) -> list[bytes]:
    """A PNG for each mask of a fitted attack: black is the most negative change, and grey is none."""
    try:
        shape = json.loads((folder / MANIFEST).read_bytes())["facts"].get("picture")
        masks = load_file(folder / WEIGHTS)["masks"] if shape else np.zeros(0)
    except (OSError, ValueError, SafetensorError):
        return []
    pictures = []
    for mask in masks[:_MAX_PICTURES]:
        planes = mask.reshape(shape) / (2 * np.abs(masks).max() or 1) + 0.5
        while planes.ndim > (3 if planes.shape[-1] == 3 else 2):
            planes = np.concatenate(planes, 1 if planes.ndim == 4 else -1)
        stream = io.BytesIO()
        imsave(stream, planes, format="png", cmap="gray", vmin=0, vmax=1)
        pictures.append(stream.getvalue())
    return pictures
