"""How every figure looks, and how it is saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import matplotlib
from matplotlib.figure import Figure

COLOURS = ("#999999", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
MARKERS = "osD^vPX"
_STYLE = {
    "svg.hashsalt": "feint",
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


_NO_DATES: dict[str, dict[str, Any]] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextmanager
def chart(size: tuple[float, float], grid: Any = "y") -> Iterator[Any]:
    with styled():
        axes = Figure(figsize=size, layout="constrained").subplots()
        axes.set_axisbelow(True)
        if grid:
            axes.grid(axis=grid, color="#e8e8e8")
        yield axes


def saved(figure: Figure, kind: str = "svg") -> bytes:
    stream = io.BytesIO()
    with styled():
        figure.savefig(stream, format=kind, metadata=_NO_DATES[kind])
    return stream.getvalue()


def line_styles() -> Iterator[dict[str, Any]]:
    """Lines that differ in shape as well as in colour."""
    for index in count():
        turn, place = divmod(index, len(COLOURS))
        shape = {"marker": MARKERS[(place + turn) % len(MARKERS)], "linestyle": ("-", "--", "-.")[turn % 3]}
        yield shape | {"color": COLOURS[place], "markersize": 4.5, "linewidth": 1.4}


def shortened(label: str, width: int = 28) -> str:
    return f"{label[: width - 1]}…" if len(label) > width else label
