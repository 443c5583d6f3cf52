"""What a report says of the ranking of a threat's elements."""

import math
from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from feint.results.formatting import breaking_point, budget, number, victim_label
from feint.results.panels import Panel
from feint.results.render.blocks import Block, Chart, Entry, Section, Table, entries, estimate_entry
from feint.results.render.style import COLOURS, chart, shortened
from feint.results.rows import Row
from feint.results.weakest import Harm, ranking_of


def weakest_section(panels: Sequence[Panel]) -> Section:
    blocks: list[Block] = []
    sentences = []
    ranked = [(panel, row) for panel in panels for row in panel.rows if row.weakest]
    for panel, row in ranked:
        singles, together = ranking_of(row)
        sentences.append(" ".join([_opening(row, together), _of_the_weakest(row, singles[0]), *_added(row, singles)]))
        if not math.isnan(together.searched_to):
            blocks.append(Chart(panel.title, partial(_multiples_plot, [together, *singles])))
        blocks.append(_ranking_table(panel, row, [*singles, together]))
    noun = "sensor" if all(row.sensors for _, row in ranked) else "part"
    return Section(f"The weakest {noun}", blocks, lead=sentences)


def _nouns(row: Row) -> tuple[str, str]:
    """For an element, and for its limit."""
    return ("sensor", "tolerance") if row.sensors else ("part", "limit")


def _opening(row: Row, together: Harm) -> str:
    who = f"{victim_label(row)}, under {row.threat}," if row.threat else victim_label(row)
    element, limit = _nouns(row)
    if math.isnan(together.searched_to):
        return f"{who} is no better than random actions, so it has no breaking point."
    if math.isnan(together.breaking.value):
        return f"{who} holds up to {together.searched_to:g} times the {limit}s of all its {element}s."
    return f"{who} breaks at {together.breaks_at:.2g} times the {limit}s of all its {element}s together."


def _of_the_weakest(row: Row, weakest: Harm) -> str:
    element, limit = _nouns(row)
    effects = []
    if row.metric.is_worse(weakest.harm.value, weakest.clean):
        change = f"from {number(weakest.clean)} to {number(weakest.harm.value)}"
        effects.append(f"takes the mean {row.metric.name} {change} at {budget(row)} times its {limit}")
    if not math.isnan(weakest.breaking.value):
        error = f", an error of {weakest.breaks_at * weakest.tolerance:.2g}" if weakest.name in row.all_sensors else ""
        effects.append(f"breaks it at {weakest.breaks_at:.2g} times its {limit}{error}")
    if not effects:
        return f"No {element} alone did it harm."
    return f"The weakest is {weakest.name}, which alone {', and '.join(effects)}."


def _added(row: Row, singles: list[Harm]) -> list[str]:
    adding = [each for each in singles if each.adds > 0]
    most = max((each.adds for each in adding), default=0)
    names = [each.name for each in adding if each.adds == most]
    if not names:
        return []
    rest = number(next(each.rest.value for each in adding if each.adds == most))
    who = f"{names[0]} adds" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} each add"
    which = "it" if len(names) == 1 else "any one"
    return [f"To the rest, {who} most: without {which} the mean {row.metric.name} is {rest}."]


def _ranking_table(panel: Panel, row: Row, ranked: list[Harm]) -> Table:
    rows = []
    for each in ranked:
        limit = row.elements.get(each.name, {}).get("limits") or number(each.tolerance)
        harms = estimate_entry(each.harm), estimate_entry(each.rest), number(each.adds)
        rows.append(entries(each.name, limit, *harms, _multiple(each), number(each.breaking.value * each.tolerance)))
    name = row.metric.name
    size = "As an error" if row.sensors else "In its units"
    header = [*map(str.capitalize, _nouns(row)), "Alone", "All but it", "It adds", "Breaking multiple", size]
    note = (
        f"Alone and all but it are the mean {name} at ε = {budget(row)}. The victim breaks where that is halfway from "
        "the clean one to that of random actions. These searches are short, so a stronger attack may break it sooner."
    )
    first, *_, together = ranked
    reference = number(first.rest.value - row.metric.merit(first.adds))
    if reference not in ("", number(together.harm.value)):
        note += f" What each adds is measured to {reference}, the worst of the attacks that were played both ways."
    return Table(panel.title, header, rows, [note]).without_empty_columns()


def _multiple(each: Harm) -> Entry:
    if math.isnan(each.breaking.value):
        return Entry("" if math.isnan(each.searched_to) else f"above {each.searched_to:g}")
    return Entry(*breaking_point(each.breaking))


def _multiples_plot(ranked: list[Harm]) -> Figure:
    with chart((5.4, 1.1 + 0.26 * len(ranked)), "x") as axes:
        axes.axvline(1, color="#444444", linestyle=":", linewidth=1)
        for place, each in enumerate(ranked):
            value, low, high = each.breaking
            if math.isnan(value):
                axes.plot(each.searched_to, place, ">", color=COLOURS[0])
                continue
            colour = COLOURS[5] if value <= 1 else COLOURS[2]
            axes.hlines(place, low or value, each.searched_to if math.isnan(high) else high, color=colour)
            axes.plot(value, place, "o", color=colour, markersize=5)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_yticks(range(len(ranked)), [shortened(each.name) for each in ranked])
        axes.set(xlabel="breaking multiple of the limit; an arrow is above that", ylim=(len(ranked) - 0.5, -0.5))
        return axes.figure
