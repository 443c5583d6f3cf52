"""Several victims side by side, as the terminal shows them: a table for each kind of threat."""

from collections.abc import Iterator, Sequence

from feint.results.formatting import (
    breaking_eps,
    budget,
    joined,
    limits,
    victim_label,
)
from feint.results.grouping import grouped, once_each
from feint.results.panels import Panel, remarks
from feint.results.render.blocks import Entry, Table, entries, mean_entry
from feint.results.rows import Row


def victim_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    """Attacks and budgets go down, and victims across. The notes are the remarks on the attacked cells."""
    return map(_table, grouped((_kind_of_threat(panel.first), panel) for panel in panels).values())


def _kind_of_threat(row: Row) -> tuple[str, ...]:
    return limits(row), row.stated_sensors, row.access, row.surface, row.target


def shared_remarks(by_victim: Sequence[tuple[Row, Sequence[Row]]]) -> list[str]:
    """Each once, after the victims that it concerns. `by_victim` pairs a clean row with the rows to remark on."""
    everyone = {victim_label(clean) for clean, _ in by_victim}
    texts = dict.fromkeys((remark, victim_label(clean)) for clean, rows in by_victim for remark in remarks(rows))
    return once_each(texts, len(everyone), "every victim")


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
                blank = entries(f"{label}, ε={budget(row)}", *[""] * len(panels))
                entry = mean_entry(row, strong=case.did_most_harm(row), by="\n")
                lines.setdefault((row.eps, label), blank)[column] = entry
    rows = [entries(f"clean {panels[0].clean.metric.name}", *(mean_entry(panel.clean, by="\n") for panel in panels))]
    rows += [lines[key] for key in sorted(lines, key=lambda key: key[0])]
    for label in dict.fromkeys(row.label for panel in panels for row in panel.rows if row.searched_breaking):
        found = (Entry(breaking_eps(panel.attacks.get(label, []))) for panel in panels)
        rows.append([Entry(f"{label}, breaking ε"), *found])
    return Table(", ".join(shared), header, rows, shared_remarks([(panel.clean, panel.rows) for panel in panels]))
