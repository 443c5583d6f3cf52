"""The tables as a terminal shows them."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feint.reporting.panels import Panel, Row, budget, interval, remarks, score, victims_of

_LABEL_WIDTH, _CELL_WIDTH = 8, 30


def print_results(results: pd.DataFrame, console: Console) -> None:
    for clean, panels in victims_of(results):
        console.print()
        heading = f" on {clean['env']}, {clean['action_mode']}: clean return {score(clean)} {interval(clean)}"
        console.print(Text.assemble((clean["victim"], "bold"), heading), soft_wrap=True)
        _print_remarks([clean], console)
        for panel in panels:
            console.print(Text(f"\n{panel.threat}{panel.unit and f'; ε in {panel.unit}'}"), soft_wrap=True)
            console.print(_table(panel, console.width))
            _print_remarks(panel.rows, console)
    console.print(f"\nMean return over {results['episodes'].max()} episodes [95% bootstrap interval]. Lower is worse.")


def _table(panel: Panel, width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("attack", overflow="fold")
    for column in panel.columns:
        table.add_column(f"ε = {budget(column[0])}", justify="right", overflow="fold")
    worst = panel.worst
    gap = " " if _LABEL_WIDTH + _CELL_WIDTH * len(worst) <= width else "\n"
    for label, rows in panel.attacks.items():
        table.add_row(Text(label), *(_cell(row, row is lowest, gap) for row, lowest in zip(rows, worst, strict=True)))
    return table


def _cell(row: Row, worst: bool, gap: str) -> Text:
    return Text.assemble(
        (f"{row['chosen']}: " if row["chosen"] else "", "dim"),
        (score(row), "bold" if worst and row["drop"] > 0 else ""),
        (interval(row) and gap + interval(row), "dim"),
    )


def _print_remarks(rows: list[Row], console: Console) -> None:
    for cells, text in remarks(rows):
        console.print(Text(f"! {cells}: {text}", "yellow"), soft_wrap=True)
