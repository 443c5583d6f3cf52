"""Prints a table so that it fits the terminal."""

from collections.abc import Iterable
from dataclasses import replace

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from feint.results.render.blocks import Entry, Table

_GAP = 2
"""Between two columns. Like the widths below, it is in characters."""
_LONGEST_WORD = 16
"""A longer word of a heading may be broken."""
_LONGEST_LINE = 24
"""A longer line of an entry may be wrapped."""


def empty_grid() -> rich.table.Table:
    return rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)


def print_table(table: Table, console: Console) -> None:
    grid = empty_grid()
    for index, heading in enumerate(table.header):
        grid.add_column(Text(heading), justify="left" if index in table.text_columns else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(str(entry), "bold" if entry.strong else "") for entry in row))
    console.print(Text(f"\n{table.title}"), soft_wrap=True)
    console.print(grid)
    for note in table.notes:
        console.print(Text(note, "dim"), soft_wrap=True)


def print_wide_table(table: Table, console: Console) -> None:
    """Its first column names the rows, and its notes are not printed.

    Where it is too wide, the details go under the figures, or else the columns become the rows. If that is still too
    wide, it goes on in further parts.
    """
    layouts = [layout for turned in (table, _transposed(table)) for layout in (_on_one_line(turned), turned)]
    parts = min((_parts(layout, console.width) for layout in layouts), key=len)
    console.print(Text(f"\n{table.title}"), soft_wrap=True)
    for index, part in enumerate(parts):
        if index:
            console.print()
        console.print(_grid(part, console.width))


def _transposed(table: Table) -> Table:
    names, *columns = zip(*table.rows, strict=True)
    rows = [[Entry(heading), *column] for heading, column in zip(table.header[1:], columns, strict=True)]
    return replace(table, header=["", *(name.text for name in names)], rows=rows)


def _on_one_line(table: Table) -> Table:
    rows = [
        [name, *(Entry(str(entry).replace("\n", " "), strong=entry.strong) for entry in entries)]
        for name, *entries in table.rows
    ]
    return replace(table, rows=rows)


def _longest(texts: Iterable[str]) -> int:
    return max((cell_len(line) for text in texts for line in text.splitlines()), default=1)


def _least_widths(table: Table) -> list[int]:
    """A figure is never broken. Names and details may be."""
    names, *columns = zip(*table.rows, strict=True)
    widths = [min(_longest([table.header[0], *map(str, names)]), _LONGEST_LINE)]
    for heading, entries in zip(table.header[1:], columns, strict=True):
        word = min(_longest(heading.split()), _LONGEST_WORD)
        detail = min(_longest(entry.detail for entry in entries), _LONGEST_LINE)
        widths.append(max(word, detail, _longest(entry.text for entry in entries)))
    return widths


def _parts(table: Table, width: int) -> list[Table]:
    """Each has the first column, and as many others as fit."""
    widths = _least_widths(table)
    parts = [[0, 1]]
    for index in range(2, len(widths)):
        if sum(widths[column] + _GAP for column in parts[-1]) + widths[index] <= width:
            parts[-1].append(index)
        else:
            parts.append([0, index])
    return [table.with_columns(columns) for columns in parts]


def _grid(table: Table, width: int) -> rich.table.Table:
    """What room is left goes to the columns whose text would be wrapped."""
    widths = _least_widths(table)
    spare = width - sum(widths) - _GAP * (len(widths) - 1)
    wanted = [
        _longest([heading, *(text for entry in entries for text in (entry.text, entry.detail))])
        for heading, *entries in zip(table.header, *table.rows, strict=True)
    ]
    for _ in range(spare):
        if cramped := [index for index, own in enumerate(widths) if own < wanted[index]]:
            widths[min(cramped, key=widths.__getitem__)] += 1
    grid = rich.table.Table(box=box.SIMPLE_HEAD, padding=(0, _GAP - 1, 0, 0), pad_edge=False, show_edge=False)
    for index, heading in enumerate(table.header):
        grid.add_column(Text(heading), justify="right" if index else "left", overflow="fold", max_width=widths[index])
    for row in table.rows:
        grid.add_row(*map(_stacked, row))
    return grid


def _stacked(entry: Entry) -> Text:
    text = Text.assemble((entry.text, "bold" if entry.strong else ""))
    if entry.detail:
        text.append(f"\n{entry.detail}", "dim")
    return text
