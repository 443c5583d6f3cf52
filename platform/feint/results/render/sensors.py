"""What a report says of a threat's sensors: which is the weakest, and the errors that were delivered to each."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from feint.results.formatting import attack_label, breaking_point, budget, number, victim_label
from feint.results.panels import Panel
from feint.results.render.blocks import Block, Chart, Entry, Section, Table, entries, estimate_entry
from feint.results.render.style import COLOURS, chart, shortened
from feint.results.rows import Row
from feint.results.weakest import SensorHarm, ranking_of
from feint.suite.drivers.evaluator import Episodes


def weakest_section(panels: Sequence[Panel]) -> Section:
    blocks: list[Block] = []
    sentences = []
    for panel, row in [(each, row) for each in panels for row in each.rows if row.weakest]:
        singles, together = ranking_of(row)
        sentences.append(_sentence(row, singles, together))
        if not math.isnan(together.searched_to):
            blocks.append(Chart(panel.title, partial(_multiples_plot, [together, *singles])))
        blocks.append(_ranking_table(panel, row, [*singles, together]))
    return Section("The weakest sensor", blocks, lead=sentences)


def _sentence(row: Row, singles: list[SensorHarm], together: SensorHarm) -> str:
    who = f"{victim_label(row)}, under {row.threat}," if row.threat else victim_label(row)
    weakest = singles[0]
    if math.isnan(together.searched_to):
        opening = f"{who} is no better than random actions, so it has no breaking point."
    elif math.isnan(together.breaking.value):
        opening = f"{who} holds up to {together.searched_to:g} times the tolerances of all its sensors."
    else:
        opening = f"{who} breaks at {together.breaks_at:.2g} times the tolerances of all its sensors together."
    effects = []
    if row.metric.is_worse(weakest.harm.value, row.clean_mean):
        change = f"from {number(row.clean_mean)} to {number(weakest.harm.value)}"
        effects.append(f"takes the mean {row.metric.name} {change} at {budget(row)} times its tolerance")
    if not math.isnan(weakest.breaking.value):
        error = weakest.breaks_at * weakest.tolerance
        effects.append(f"breaks it at {weakest.breaks_at:.2g} times its tolerance, an error of {error:.2g}")
    if not effects:
        return f"{opening} No sensor alone did it harm."
    return f"{opening} The weakest is {weakest.sensor}, which alone {', and '.join(effects)}."


def _ranking_table(panel: Panel, row: Row, ranked: list[SensorHarm]) -> Table:
    rows = []
    for each in ranked:
        harm, error = estimate_entry(each.harm), number(each.breaking.value * each.tolerance)
        rows.append(entries(each.sensor, number(each.tolerance), harm, _multiple(each), error))
    name = row.metric.name
    header = ["Sensor", "Tolerance", f"Mean {name} at ε = {budget(row)}", "Breaking multiple", "As an error"]
    note = (
        f"The victim breaks where its mean {name} is halfway from the clean one to that of random actions. These "
        "searches use only pgd and a constant offset, so a stronger attack may break it sooner."
    )
    return Table(panel.title, header, rows, [note])


def _multiple(each: SensorHarm) -> Entry:
    if math.isnan(each.breaking.value):
        return Entry("" if math.isnan(each.searched_to) else f"above {each.searched_to:g}")
    return Entry(*breaking_point(each.breaking))


def _multiples_plot(ranked: list[SensorHarm]) -> Figure:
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
        axes.set_yticks(range(len(ranked)), [shortened(each.sensor) for each in ranked])
        axes.set(xlabel="breaking multiple of the tolerance; an arrow is above that", ylim=(len(ranked) - 0.5, -0.5))
        return axes.figure


def error_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    yield from offset_tables(panels)
    for panel in panels:
        measured = [row for row in panel.rows if row.max_errors]
        if not measured:
            continue
        names = list(panel.first.sensors)
        rows = [
            entries(attack_label(row), budget(row), *(number(row.max_errors[name]) for name in names))
            for row in measured
        ]
        what = (
            "error that each sensor had, in its own units"
            if panel.first.eps_unit == "tolerance"
            else "age of each sensor's reading, in time steps"
        )
        yield Table(panel.title, ["Attack", "ε", *names], rows, [f"The largest {what}."])


def offset_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    for panel in panels:
        attacked = [row for row in panel.at_largest_eps if row.eps_unit == "tolerance" and row.max_errors]
        if attacked:
            yield _offset_table(panel, attacked)


def _offset_table(panel: Panel, attacked: list[Row]) -> Table:
    """A constant offset can be checked by hand, so one that the ranking found is preferred to a varying error."""
    metric = panel.clean.metric
    row = min(attacked, key=lambda row: metric.severity(row.episodes))
    episodes, by = row.episodes, attack_label(row)
    constant: Episodes = next((each.weakest["offset"] for each in attacked if each.weakest), [])
    if constant and not all(episode.get("constant") for episode in episodes):
        episodes, by = constant, "offset(rounds=1)"
    worst = min(episodes, key=lambda episode: metric.severity([episode]))
    rows = []
    for name, sensor in row.sensors.items():
        errors = " ".join(f"{error:+.3g}" for error in worst["mean_errors"].get(name, ()))
        place = " ".join(sensor[key] for key in ("key", "features") if key in sensor)
        rows.append(entries(name, place, number(sensor["tolerance"]), errors))
    kind = "It is the same at every step" if worst["constant"] else "It varies from step to step, and this is its mean"
    note = (
        f"What {by} added in its worst episode, that of seed {worst['seed']}, in each sensor's own units. {kind}. "
        f"Over all episodes it leaves a mean {metric.name} of {number(metric.mean(episodes))}."
    )
    title = f"The worst offset for {panel.title_at_largest_eps}"
    return Table(title, ["Sensor", "Features", "Tolerance", "Offset"], rows, [note], (0, 1, 3))
