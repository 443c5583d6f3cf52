"""Prints a table so that it fits the terminal."""

from collections.abc import Iterable
from dataclasses import replace

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.text import Text

from feint.results.render.blocks import Entry, Table

_GAP = 2
"""Between two columns. Like the widths below, it is in characters."""
_LONGEST_WORD = 16
"""A longer word of a heading may be broken."""
_LONGEST_LINE = 24
"""A longer line of an entry may be wrapped."""


def print_table(table: Table, console: Console) -> None:
    """Its first column names the rows.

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
    for note in table.notes:
        console.print(Text(note, "dim"), soft_wrap=True)


def _transposed(table: Table) -> Table:
    (_, *names), *rows = zip(map(Entry, table.header), *table.rows, strict=True)
    return Table(table.title, ["", *map(str, names)], rows)


def _on_one_line(table: Table) -> Table:
    rows = [[Entry(str(entry).replace("\n", " "), strong=entry.strong) for entry in row] for row in table.rows]
    return replace(table, rows=rows)


def _longest(texts: Iterable[str]) -> int:
    return max((cell_len(line) for text in texts for line in text.splitlines()), default=1)


def _least_widths(table: Table) -> list[int]:
    """A figure is never broken. Words and details may be."""
    widths = []
    for index, (heading, *entries) in enumerate(zip(table.header, *table.rows, strict=True)):
        text = _longest(entry.text for entry in entries)
        word = min(_longest(heading.split()), _LONGEST_WORD)
        detail = min(_longest(entry.detail for entry in entries), _LONGEST_LINE)
        widths.append(max(word, detail, min(text, _LONGEST_LINE) if index in table.text_columns else text))
    return widths


def _parts(table: Table, width: int) -> list[Table]:
    """Each has the first column, and as many others as fit."""
    widths = _least_widths(table)
    parts = [[0]]
    for index in range(1, len(widths)):
        if index == 1 or sum(widths[column] + _GAP for column in parts[-1]) + widths[index] <= width:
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
        side: JustifyMethod = "left" if index in table.text_columns else "right"
        grid.add_column(Text(heading), justify=side, overflow="fold", max_width=widths[index])
    for row in table.rows:
        grid.add_row(*map(_stacked, row))
    return grid


def _stacked(entry: Entry) -> Text:
    text = Text.assemble((entry.text, "bold" if entry.strong else ""))
    if entry.detail:
        text.append(f"\n{entry.detail}", "dim")
    return text
