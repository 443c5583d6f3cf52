"""The map of where a victim holds, as a picture and as a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from feint.results.formatting import counted, number
from feint.results.maps import ParameterMap, maps_of
from feint.results.panels import Panel
from feint.results.render.blocks import Block, Chart, Entry, Section, Table, entries
from feint.results.render.style import chart, shortened


def map_section(panels: Sequence[Panel]) -> Section:
    blocks: list[Block] = []
    for panel in panels:
        for each in maps_of(panel.rows):
            title = panel.title_at_largest_eps
            blocks += [Chart(title, partial(_picture, each)), _table(title, each)]
    return Section("Where it holds", blocks)


def _table(title: str, found: ParameterMap) -> Table:
    """Laid out as the picture is."""
    (first, across), (second, up) = found.axes.items()
    rows = [
        entries(number(value), *map(_entry, means, holds))
        for value, means, holds in zip(up, found.means.T, found.holds.T, strict=True)
    ]
    verdict = (
        f"It holds at {found.holds.sum()} of {found.holds.size} points. A cross marks a mean that is no better than "
        f"{number(found.bar)}, which is halfway from the clean one to that of random actions."
        if found.shows_skill
        else "The victim is no better than random actions, so it holds nowhere."
    )
    note = (
        f"The mean {found.row.metric.name} of {counted(found.episodes, 'episode')}, with {first} across and {second} "
        f"down, and the rest of the threat left alone. {verdict}"
    )
    return Table(title, [second, *map(number, across)], rows[::-1], [note], ())


def _entry(mean: float, holds: bool) -> Entry:
    return Entry(number(mean), "" if holds else "×", strong=not holds)


def _picture(found: ParameterMap) -> Figure:
    (first, across), (second, up) = found.axes.items()
    metric = found.row.metric
    ends = [found.means.min(), found.means.max(), np.mean(found.row.map["clean"]), found.bar]
    with chart((5.4, 3.8), None) as axes:
        colours = "viridis" if metric.worse == "low" else "viridis_r"
        mesh = axes.pcolormesh(_edges(across), _edges(up), found.means.T, cmap=colours, vmin=min(ends), vmax=max(ends))
        bar = axes.figure.colorbar(mesh, label=f"mean {metric.name}; a cross where it does not hold")
        bar.solids.set_rasterized(False)
        columns, rows = np.nonzero(~found.holds)
        axes.plot(across[columns], up[rows], "X", color="white", markeredgecolor="black", markeredgewidth=0.5)
        axes.set_xticks(across, map(number, across), rotation=45)
        axes.set_yticks(up, map(number, up))
        axes.set(xlabel=shortened(first), ylabel=shortened(second))
        return axes.figure


def _edges(values: np.ndarray) -> np.ndarray:
    """Halfway between neighbours."""
    gaps = np.diff(values) if len(values) > 1 else np.ones(1)
    return np.concatenate([values[:1] - gaps[0] / 2, values[:-1] + np.diff(values) / 2, values[-1:] + gaps[-1] / 2])
