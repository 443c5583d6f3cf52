"""What a report is made of, whatever format it is written in. Every string is plain text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from feint.results.formatting import interval, joined, mean_or_status, number, success_or_wins
from feint.results.rows import Row
from feint.results.statistics import Estimate

# The gate and `compare` draw nothing, and need not wait for Matplotlib.
if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Entry(NamedTuple):
    text: str
    detail: str = ""
    """Smaller, after the text: an interval, or a published figure."""
    strong: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


def entries(*cells: Entry | str) -> list[Entry]:
    return [cell if isinstance(cell, Entry) else Entry(cell) for cell in cells]


def estimate_entry(estimate: Estimate, *details: str, strong: bool = False) -> Entry:
    return Entry(number(estimate.value), joined(interval(estimate.low, estimate.high), *details), strong)


def mean_entry(row: Row, *details: str, strong: bool = False, by: str = " ") -> Entry:
    """With all that a table of attacks says of one cell. `by` parts the details."""
    chosen = f"by {row.in_words(row.chosen)}" if row.chosen else ""
    detail = joined(interval(*row.interval), chosen, success_or_wins(row), *details, by=by)
    return Entry(mean_or_status(row), detail, strong)


@dataclass(frozen=True)
class Table:
    """For reading. The CSV files, which are for programs, are made from data frames."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)
    """The columns that hold words. The rest hold numbers."""

    def with_columns(self, indices: Sequence[int]) -> "Table":
        return replace(
            self,
            header=[self.header[index] for index in indices],
            rows=[[row[index] for index in indices] for row in self.rows],
            text_columns=[place for place, index in enumerate(indices) if index in self.text_columns],
        )

    def without_empty_columns(self) -> "Table":
        return self.with_columns([at for at in range(len(self.header)) if any(row[at].text for row in self.rows)])


Column = tuple[str, Mapping[str, Entry]]
"""A heading, and its entries by the name of their row."""


def attacks_down(title: str, columns: Sequence[Column], notes: Sequence[str] = ()) -> Table:
    """A row for each name that any of the columns has. What a column lacks is left blank."""
    names = dict.fromkeys(name for _, column in columns for name in column)
    rows = [entries(name, *(column.get(name, "") for _, column in columns)) for name in names]
    return Table(title, ["Attack", *(heading for heading, _ in columns)], rows, notes)


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], "Figure"]
    film: Path | None = None
    """A `.webm`, of which it shows stills."""


Block = Table | Chart


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    preface: str = ""
    """A reason to doubt it."""
    lead: Sequence[str] = ()
    """Its findings, in sentences."""
    notes: Sequence[str] = ()
    is_first_page: bool = False

    def named(self) -> Iterator[tuple[str, Block]]:
        """Its blocks, each with the stem of its exported file. No text of the user's is in that."""
        stem = re.sub(r"[^a-z]+", "-", self.title.lower().replace("ε", "eps"))
        counts = Counter[type]()
        for block in self.blocks:
            counts[type(block)] += 1
            yield f"{stem}-{counts[type(block)]}", block
