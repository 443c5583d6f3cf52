"""The tables as a terminal shows them."""

from collections.abc import Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feint.reporting import blocks
from feint.reporting.folder import RunFolder
from feint.reporting.panels import Panel, Row, breaking_of, budget, interval, remarks, score, subject, victims_of, wins
from feint.reporting.sections import findings
from feint.reporting.trials import SweepFolder
from feint.tuning.space import shown
from feint.tuning.trial import Trial

_LABEL_WIDTH, _CELL_WIDTH = 8, 30
_TRIALS_SHOWN = 30


def print_run(folder: RunFolder, rows: list[Row], console: Console) -> None:
    _print_results(rows, console)
    for table in findings(rows):
        print_table(table, console)
    console.print(f"Report: {folder.path / 'report.html'}", soft_wrap=True)


def print_sweep(folder: SweepFolder, trials: pd.DataFrame, console: Console) -> None:
    _print_trials(trials, folder.keys(), console)
    if (folder.path / "best.yaml").exists():
        console.print("\nThe winner, on test seeds:")
        folder.best.render(rows := folder.best.rows())
        _print_results(rows, console)
        console.print(f"A suite can take it with `include: {folder.path / 'best.yaml'}`.", soft_wrap=True)
    console.print(f"Trials and plots: {folder.path}", soft_wrap=True)


def _print_results(rows: list[Row], console: Console) -> None:
    for clean, panels in victims_of(rows):
        console.print()
        result = " ".join(filter(None, (score(clean), interval(clean), wins(clean))))
        heading = f" on {clean['env']}, {clean['action_mode']}: clean return {result}"
        console.print(Text.assemble((subject(clean), "bold"), heading), soft_wrap=True)
        _print_remarks([clean], console)
        for panel in panels:
            console.print(Text(f"\n{panel.threat}{panel.unit and f'; ε in {panel.unit}'}"), soft_wrap=True)
            console.print(_table(panel, console.width))
            _print_remarks(panel.rows, console)
    console.print(f"\nMean return over {max(row['episodes'] for row in rows)} episodes [95% bootstrap interval].")


def _table(panel: Panel, width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("attack", overflow="fold")
    for column in panel.columns:
        table.add_column(f"ε = {budget(column[0])}", justify="right", overflow="fold")
    if panel.breaks:
        table.add_column("breaking ε", justify="right", overflow="fold")
    worst = panel.worst
    gap = " " if _LABEL_WIDTH + _CELL_WIDTH * (len(worst) + panel.breaks) <= width else "\n"
    for label, rows in panel.attacks.items():
        cells = [_cell(row, row is lowest, gap) for row, lowest in zip(rows, worst, strict=True)]
        table.add_row(Text(label), *cells, *[Text(breaking_of(rows))] * panel.breaks)
    return table


def _cell(row: Row, worst: bool, gap: str) -> Text:
    return Text.assemble(
        (f"{row['chosen']}: " if row["chosen"] else "", "dim"),
        (score(row), "bold" if worst and row["drop"] > 0 else ""),
        (interval(row) and gap + interval(row), "dim"),
        wins(row) and gap + wins(row),
    )


def _print_remarks(rows: list[Row], console: Console) -> None:
    for cells, text in remarks(rows):
        console.print(Text(f"! {cells}: {text}", "yellow"), soft_wrap=True)


def print_table(block: blocks.Table, console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, title in enumerate(block.header):
        table.add_column(Text(title), justify="left" if index in block.text_columns else "right", overflow="fold")
    for row in block.rows:
        table.add_row(*(Text(str(entry), "bold" if entry.strong else "") for entry in row))
    console.print(Text(f"\n{block.title}"), soft_wrap=True)
    console.print(table)
    for note in block.notes:
        console.print(Text(note, "dim"), soft_wrap=True)


def trial_line(trial: Trial) -> str:
    point = ", ".join(f"{key}={shown(value)}" for key, value in trial.point.items())
    return f"trial {trial.number} ({point}): {f'{trial.mean:.4g}' if trial.status == 'ok' else trial.reason}"


def _print_trials(trials: pd.DataFrame, keys: Sequence[str], console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in ("rank", "trial", *(key.removeprefix("attacks.") for key in keys), "selection return", "ms a step"):
        table.add_column(Text(title), justify="right", overflow="fold")
    for row in trials.sort_values("rank").head(_TRIALS_SHOWN).to_dict("records"):
        scored = row | {"mean_return": row["selection_return"]}
        measured = " ".join(filter(None, (score(scored), interval(scored), wins(row | {"win_rate": None}))))
        result = [measured, f"{row['attack_ms']:.3g}"] if row["rank"] else [row["status"]]
        table.add_row(
            *(Text(str(cell)) for cell in (row["rank"] or "", row["trial"], *(row[key] for key in keys), *result))
        )
    console.print()
    console.print(table)
    for reason, failed in trials[trials["status"] == "failed"].groupby("reason", sort=False):
        console.print(
            Text(f"! trial {', '.join(map(str, failed['trial']))} failed: {reason}", "yellow"), soft_wrap=True
        )
    over = "repeats" if (trials["repeats"] > 1).any() else "episodes"
    better = "More success" if trials["success_rate"].notna().any() else "A lower return"
    console.print(f"\n{len(trials)} trials [95% interval over {over}]. {better} is a stronger attack.")
