"""What a report is made of, whatever format it is written in. Every string is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.figure import Figure


class Entry(NamedTuple):
    text: str
    aside: str = ""
    """Smaller, after the text: an interval, or a published figure."""
    strong: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".strip()


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)
    """The columns that hold words. The rest hold numbers."""


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Figure]


Block = Table | Chart


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    preface: str = ""
