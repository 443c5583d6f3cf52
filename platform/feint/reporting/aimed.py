"""Figures for attacks that aim at a target, and the masks of universal attacks as pictures."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.image import imsave
from safetensors import SafetensorError
from safetensors.numpy import load_file

from feint.learning.fitted import MANIFEST, WEIGHTS
from feint.reporting.panels import NORMS, Panel, Row
from feint.reporting.style import chart, strokes

AXES = {
    "mean_return": "mean return",
    "eps": "ε",
    "energy": "largest L2 norm of a perturbation",
    "success_rate": "success rate",
}
_PICTURES = 18


def goals_of(panels: list[Panel]) -> dict[str, list[Row]]:
    """The cells that aimed, by their goal. Those of different norms come together, to be compared by energy."""
    goals: dict[str, list[Row]] = {}
    for panel in panels:
        for row in panel.rows:
            if pd.notna(row["success_rate"]):
                goals.setdefault(panel.goal, []).append(row)
    return goals


def goal_curve(rows: list[Row], x: str, y: str) -> Figure:
    """A line for each attack and norm."""
    lines: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["eps"]):
        parts = (row["label"][:40], NORMS[row["norm"]], row["access"].replace("white_box", "").replace("_", " "))
        whole = (*parts, row["surface"] * (len({row["surface"] for row in rows}) > 1))
        lines.setdefault(", ".join(filter(None, whole)), []).append(row)
    with chart((5.4, 3.0)) as axes:
        for (label, line), stroke in zip(lines.items(), strokes(), strict=False):
            points = ([row[key] for row in line] for key in (x, y))
            axes.plot(*points, label=label, **stroke)
        for key, style in (("clean_return", ":"), ("target_return", "--")) if y == "mean_return" else ():
            if pd.notna(rows[0][key]):
                axes.axhline(rows[0][key], color="#444444", linestyle=style, linewidth=1, label=key.split("_")[0])
        scale = "log" if x == "eps" and len({row["norm"] for row in rows}) > 1 else "linear"
        axes.set(xlabel=AXES[x], ylabel=AXES[y], xscale=scale)
        axes.figure.legend(loc="outside right upper", frameon=False)
        return axes.figure


def mask_pictures(folder: Path) -> list[bytes]:
    """A PNG for each mask of a fitted attack: black is the most negative change, and grey is none."""
    try:
        shape = json.loads((folder / MANIFEST).read_bytes())["facts"].get("picture")
        masks = load_file(folder / WEIGHTS)["masks"] if shape else np.zeros(0)
    except (OSError, ValueError, SafetensorError):
        return []
    pictures = []
    for mask in masks[:_PICTURES]:
        planes = mask.reshape(shape) / (2 * np.abs(masks).max() or 1) + 0.5
        while planes.ndim > (3 if planes.shape[-1] == 3 else 2):
            planes = np.concatenate(planes, 1 if planes.ndim == 4 else -1)
        imsave(stream := io.BytesIO(), planes, format="png", cmap="gray", vmin=0, vmax=1)
        pictures.append(stream.getvalue())
    return pictures
