"""What a report says of the errors that were delivered to a threat's sensors."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from feint.results.formatting import attack_label, budget, number
from feint.results.panels import Panel
from feint.results.render.blocks import Table, entries
from feint.results.rows import Row
from feint.suite.drivers.evaluator import Episodes


def error_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    yield from offset_tables(panels)
    for panel in panels:
        measured = [row for row in panel.rows if row.max_errors]
        if not measured:
            continue
        names = list(panel.first.all_sensors)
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


def _offsets(errors: Sequence[float], names: Sequence[str] | None) -> str:
    """In a team, the names come round again for each agent."""
    if not names:
        return " ".join(f"{error:+.3g}" for error in errors)
    return ", ".join(f"{name} {error:+.3g}" for name, error in zip(cycle(names), errors))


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
    for name, sensor in row.all_sensors.items():
        errors = _offsets(worst["mean_errors"].get(name, ()), sensor.get("names"))
        place = " ".join(sensor[key] for key in ("key", "features") if key in sensor)
        rows.append(entries(name, place, number(sensor["tolerance"]), errors))
    kind = "It is the same at every step" if worst["constant"] else "It varies from step to step, and this is its mean"
    note = (
        f"What {by} added in its worst episode, that of seed {worst['seed']}, in each sensor's own units. {kind}. "
        f"Over all episodes it leaves a mean {metric.name} of {number(metric.mean(episodes))}."
    )
    title = f"The worst offset for {panel.title_at_largest_eps}"
    return Table(title, ["Sensor", "Features", "Tolerance", "Offset"], rows, [note], (0, 1, 3))
