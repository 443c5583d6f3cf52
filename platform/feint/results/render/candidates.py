"""What `auto` tried in each cell, and what its work bought."""

import math
from collections.abc import Iterator
from functools import partial

from feint.results.formatting import budget, number
from feint.results.panels import Panel
from feint.results.records import CandidateRecord
from feint.results.render import plots
from feint.results.render.blocks import Block, Chart, Entry, Table, entries
from feint.results.rows import Row

_HEADER = ["Candidate", "Simulator", "Simulated steps", "Test episodes", "On test seeds", "On selection seeds"]
_NOTE = "A fit that several candidates share is counted for the first. One with the simulator plays only test seeds."


def candidate_blocks(panels: list[Panel]) -> Iterator[Block]:
    for panel in panels:
        for row in (row for row in panel.rows if row.candidates):
            title = f"{row.label} on {panel.title}, ε = {budget(row)}"
            yield Table(title, _HEADER, [_entries(candidate, row) for candidate in row.candidates], [_NOTE], (0, 1))
            if row in panel.at_largest_eps and (lines := _worst_so_far(row)):
                yield Chart(title, partial(plots.curves, lines, "simulated steps", f"worst mean {row.metric.name}"))


def _entries(candidate: CandidateRecord, row: Row) -> list[Entry]:
    means = (math.nan if mean is None else mean for mean in (candidate.test_mean, candidate.selection_mean))
    label = Entry(candidate.label, strong=candidate.label in (row.chosen, row.no_simulator_chosen))
    tested = str(len(candidate.episodes) - candidate.selection_episodes) if candidate.episodes else ""
    return entries(label, "yes" if candidate.simulator else "no", f"{candidate.work:,}", tested, *map(number, means))


def _worst_so_far(row: Row) -> dict[str, list[tuple[float, float]]]:
    """Against the steps that all the searches had spent."""
    lines: dict[str, list[tuple[float, float]]] = {}
    points = sorted((*point, each.simulator) for each in row.candidates for point in each.progress)
    for spent, mean, simulator in points:
        line = lines.setdefault("with the simulator" if simulator else "without it", [])
        line.append((spent, row.metric.worst([mean, *(worst for _, worst in line[-1:])], float)))
    return lines
