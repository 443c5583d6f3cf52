"""Lines the cells of two runs up."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feint.reporting.panels import Panel, Row, budget, victims_of

_THREAT = ("access", "norm", "eps", "surface", "quantize", "substitutes", "target")


class Case(NamedTuple):
    """One victim under one threat at one ε."""

    title: str
    clean: Row
    cells: dict[str, Row]
    """By the attack's label."""
    worst: Row | None
    follows: bool

    @property
    def eps(self) -> float:
        return next(iter(self.cells.values()))["eps"]


class Key(NamedTuple):
    """What pairs a case of one run with that of another."""

    victim: Any
    threat: tuple[str, ...]
    unit: str
    repeat: int = 0
    """Counts the cases of one run that differ only in their scale."""


def cases_of(
    rows: list[Row], name: Callable[[Row], Any] = lambda row: (row["victim"], row["defense"])
) -> dict[Key, Case]:
    """By the victim's `name`, and the threat."""
    cases: dict[Key, Case] = {}
    for panel in (panel for _, panels in victims_of(rows) for panel in panels):
        for column, worst in zip(panel.columns, panel.worst, strict=True):
            key = Key(name(panel.clean), tuple(str(column[0][part]) for part in _THREAT), column[0]["eps_unit"])
            while key in cases:
                key = key._replace(repeat=key.repeat + 1)
            cases[key] = _case(panel, column, worst)
    return cases


def _case(panel: Panel, column: Sequence[Row], worst: Row | None) -> Case:
    title = f"{panel.title}, ε = {budget(column[0])}" + (panel.unit and f" in {panel.unit}")
    return Case(title, panel.clean, {row["label"]: row for row in column}, worst, panel.follows)


def lined_up(first: list[Row], second: list[Row]) -> tuple[dict[Key, Case], dict[Key, Case]]:
    """Victims pair by name and defence. Where each run has only one of either, that one's name does not count."""
    keys = [
        key for key in ("victim", "defense") if any(len({row[key] for row in rows}) > 1 for rows in (first, second))
    ]
    return cases_of(first, lambda row: tuple(row[key] for key in keys)), cases_of(
        second, lambda row: tuple(row[key] for key in keys)
    )
