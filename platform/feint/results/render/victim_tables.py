"""Several victims side by side, as the terminal shows them: a table for each kind of threat."""

from collections.abc import Iterator, Sequence

from feint.results.formatting import (
    breaking_eps,
    budget,
    interval,
    joined,
    limits,
    mean_or_status,
    success_or_wins,
    victim_label,
)
from feint.results.panels import Panel, remarks
from feint.results.render.blocks import Entry, Table
from feint.results.rows import Row


def victim_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    """Attacks and budgets go down, and victims across. The notes are the remarks on the attacked cells."""
    by_threat: dict[tuple[str, ...], list[Panel]] = {}
    for panel in panels:
        first = panel.first
        by_threat.setdefault(
            (limits(first), first.stated_sensors, first.access, first.surface, first.target), []
        ).append(panel)
    return map(_table, by_threat.values())


def shared_remarks(by_victim: Sequence[tuple[Row, Sequence[Row]]]) -> list[str]:
    """Each once, after the victims that it concerns. `by_victim` pairs a clean row with the rows to remark on."""
    everyone = {victim_label(clean) for clean, _ in by_victim}
    victims: dict[str, dict[str, None]] = {}
    for clean, rows in by_victim:
        for remark in remarks(rows):
            victims.setdefault(remark, {})[victim_label(clean)] = None
    return [
        f"{'every victim' if len(names) == len(everyone) > 1 else ', '.join(names)}: {remark}"
        for remark, names in victims.items()
    ]


def _setting(panel: Panel) -> list[str]:
    unit = [f"ε in {panel.unit}"] if panel.unit else []
    return [panel.clean.env, panel.clean.action_mode, *panel.threat_parts(), *unit]


def _table(panels: list[Panel]) -> Table:
    """What all the victims share stands in the title, and the rest under each one's name."""
    settings = [_setting(panel) for panel in panels]
    shared = [part for part in settings[0] if all(part in setting for setting in settings)]
    header = ["attack"]
    for panel, setting in zip(panels, settings, strict=True):
        own = ", ".join(part for part in setting if part not in shared)
        header.append(joined(victim_label(panel.clean), own, by="\n"))

    # A victim may lack an attack or an ε that another has.
    lines: dict[tuple[float, str], list[Entry]] = {}
    for column, panel in enumerate(panels, 1):
        for case in panel.cases:
            for label, row in case.cells.items():
                blank = [Entry(f"{label}, ε={budget(row)}"), *(Entry("") for _ in panels)]
                lines.setdefault((row.eps, label), blank)[column] = _entry(row, case.did_most_harm(row))
    rows = [[Entry(f"clean {panels[0].clean.metric.name}"), *(_entry(panel.clean) for panel in panels)]]
    rows += [lines[key] for key in sorted(lines, key=lambda key: key[0])]
    for label in dict.fromkeys(row.label for panel in panels for row in panel.rows if row.searched_breaking):
        found = (Entry(breaking_eps(panel.attacks.get(label, []))) for panel in panels)
        rows.append([Entry(f"{label}, breaking ε"), *found])
    return Table(", ".join(shared), header, rows, shared_remarks([(panel.clean, panel.rows) for panel in panels]))


def _entry(row: Row, strong: bool = False) -> Entry:
    chosen = f"by {row.chosen}" if row.chosen else ""
    return Entry(mean_or_status(row), joined(interval(*row.interval), chosen, success_or_wins(row), by="\n"), strong)
