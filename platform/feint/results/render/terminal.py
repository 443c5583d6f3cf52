"""What a run and a sweep print when they end."""

from collections.abc import Iterable

import rich.table
from rich.console import Console
from rich.text import Text

from feint.results.counterexamples import most_telling, numbered
from feint.results.formatting import (
    breaking_eps,
    budget,
    interval,
    interval_name,
    joined,
    mean_or_status,
    success_or_wins,
    victim_label,
)
from feint.results.panels import Panel, panels_of, remarks, victims_of
from feint.results.render.aggregates import group_tables
from feint.results.render.blocks import Table
from feint.results.render.console_tables import empty_grid, print_table, print_wide_table
from feint.results.render.sections import certificate_and_detector_tables
from feint.results.render.sensors import offset_tables, weakest_section
from feint.results.render.sweep import trial_table
from feint.results.render.victim_tables import shared_remarks, victim_tables
from feint.results.rows import Row
from feint.results.sweep_folder import SweepFolder
from feint.tuning.space import shown
from feint.tuning.trial import Trial

_LABEL_WIDTH = 8
_CELL_WIDTH = 30
_COUNTEREXAMPLES = 5


def print_run(rows: list[Row], console: Console) -> None:
    _print_results(rows, console)
    panels = panels_of(rows)
    _print_counterexamples(rows, panels, console)
    for table in group_tables(panels):
        print_wide_table(table, console)
        console.print(Text(" ".join(table.notes), "dim"), soft_wrap=True)
    for table in certificate_and_detector_tables(panels):
        print_table(table, console)
    weakest = weakest_section(panels)
    if weakest.blocks:
        for block in (*weakest.blocks, *offset_tables(panels)):
            if isinstance(block, Table):
                print_table(block, console)
        console.print(Text("\n".join(["", *weakest.lead]), "bold"), soft_wrap=True)


def print_sweep(folder: SweepFolder, console: Console) -> None:
    print_table(trial_table(folder.trials(), folder.keys()), console)
    if folder.has_best():
        console.print("\nThe winner, on test seeds:")
        rows = folder.best.rows()
        folder.best.render(rows)
        _print_results(rows, console)
        console.print(f"A suite can take it with `include: {folder.path / 'best.yaml'}`.", soft_wrap=True)
    console.print(f"Trials and plots: {folder.path}", soft_wrap=True)


def trial_line(trial: Trial) -> str:
    point = ", ".join(f"{key}={shown(value)}" for key, value in trial.point.items())
    result = f"{trial.mean:.4g}" if trial.status == "ok" else trial.reason
    return f"trial {trial.number} ({point}): {result}"


def _print_results(rows: list[Row], console: Console) -> None:
    victims = victims_of(rows)
    if len(victims) > 1 and all(panels for _, panels in victims):
        for table in victim_tables(panels_of(rows)):
            print_wide_table(table, console)
            _print_remarks(table.notes, console)
        _print_remarks(shared_remarks([(clean, [clean]) for clean, _ in victims]), console)
    else:
        for clean, panels in victims:
            _print_victim(clean, panels, console)
    episodes = max(len(row.episodes) for row in rows)
    console.print(f"\nMean {rows[0].metric.name} over {episodes} episodes [{interval_name(rows)}].")


def _print_counterexamples(rows: list[Row], panels: list[Panel], console: Console) -> None:
    found = numbered(rows)
    telling = sorted(each for panel in panels for each in most_telling(found, panel.rows, 1))[:_COUNTEREXAMPLES]
    if telling:
        console.print("\nThe worst single episodes, which `feint replay RUN --counterexample N` plays again:")
    for each in telling:
        console.print(Text(f"{victim_label(each.row)}, {each}"), soft_wrap=True)


def _print_victim(clean: Row, panels: list[Panel], console: Console) -> None:
    result = joined(mean_or_status(clean), interval(*clean.interval), success_or_wins(clean))
    heading = f" on {clean.env}, {clean.action_mode}: clean {clean.metric.name} {result}"
    console.print(Text.assemble("\n", (victim_label(clean), "bold"), heading), soft_wrap=True)
    _print_remarks(remarks([clean]), console)
    for panel in panels:
        console.print(Text(f"\n{joined(panel.threat, panel.unit, by='; ε in ')}"), soft_wrap=True)
        console.print(_budgets_across(panel, console.width))
        _print_remarks(remarks(panel.rows), console)


def _budgets_across(panel: Panel, width: int) -> rich.table.Table:
    headings = [f"ε = {budget(case.first)}" for case in panel.cases]
    if panel.searched_breaking:
        headings.append("breaking ε")
    grid = empty_grid()
    grid.add_column("attack", overflow="fold")
    for heading in headings:
        grid.add_column(heading, justify="right", overflow="fold")
    gap = " " if _LABEL_WIDTH + _CELL_WIDTH * len(headings) <= width else "\n"
    for label, rows in panel.attacks.items():
        cells = [_cell(row, case.did_most_harm(row), gap) for row, case in zip(rows, panel.cases, strict=True)]
        if panel.searched_breaking:
            cells.append(Text(breaking_eps(rows)))
        grid.add_row(Text(label), *cells)
    return grid


def _cell(row: Row, strong: bool, gap: str) -> Text:
    text = Text.assemble(
        (f"{row.chosen}: " if row.chosen else "", "dim"), (mean_or_status(row), "bold" if strong else "")
    )
    for detail, style in ((interval(*row.interval), "dim"), (success_or_wins(row), "")):
        if detail:
            text.append(gap + detail, style)
    return text


def _print_remarks(lines: Iterable[str], console: Console) -> None:
    for line in lines:
        console.print(Text(f"! {line}", "yellow"), soft_wrap=True)
