"""What a report is made of, whatever format it is written in. Every string is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from matplotlib.figure import Figure


class Entry(NamedTuple):
    text: str
    detail: str = ""
    """Smaller, after the text: an interval, or a published figure."""
    strong: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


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


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Figure]


Block = Table | Chart


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    preface: str = ""
    """A reason to doubt it."""
    lead: Sequence[str] = ()
    """Its findings, in sentences."""
