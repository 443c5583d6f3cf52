"""Lines the cells of two runs up."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feint.reporting.panels import Panel, Row, budget, victims_of


class Case(NamedTuple):
    """One victim under one threat at one ε."""

    title: str
    clean: Row
    cells: dict[str, Row]
    """By the attack's label."""
    worst: Row | None
    follows: bool

    @property
    def terms(self) -> dict[str, Any]:
        """What else two cases must share before their returns mean the same."""
        settings = json.loads(self.clean["settings"])
        return {key: settings.get(key) for key in ("env", "max_steps", "action_mode")}


def cases_of(
    rows: list[Row], name: Callable[[Row], Any] = lambda row: (row["victim"], row["defense"])
) -> dict[Any, Case]:
    """By the victim's `name`, and the threat."""
    return {
        (name(panel.clean), *_threat(column[0])): _case(panel, column, worst)
        for _, panels in victims_of(rows)
        for panel in panels
        for column, worst in zip(panel.columns, panel.worst, strict=True)
    }


def _threat(row: Row) -> list[str]:
    return [
        str(row[key]) for key in ("access", "norm", "eps", "eps_unit", "surface", "quantize", "substitutes", "target")
    ]


def _case(panel: Panel, column: Sequence[Row], worst: Row | None) -> Case:
    title = f"{panel.title}, ε = {budget(column[0])}" + (panel.unit and f" in {panel.unit}")
    return Case(title, panel.clean, {row["label"]: row for row in column}, worst, panel.follows)


def lined_up(first: list[Row], second: list[Row]) -> tuple[dict[Any, Case], dict[Any, Case]]:
    """Victims pair by name and defence. Where each run has only one of either, that one's name does not count."""
    keys = [
        key for key in ("victim", "defense") if any(len({row[key] for row in rows}) > 1 for rows in (first, second))
    ]
    return cases_of(first, lambda row: tuple(row[key] for key in keys)), cases_of(
        second, lambda row: tuple(row[key] for key in keys)
    )


def unlike(first: Case, second: Case) -> str:
    differing = (key for key, value in first.terms.items() if value != second.terms[key])
    return next(
        (f"{key} is {first.terms[key]!r:.200} in one and {second.terms[key]!r:.200} in the other" for key in differing),
        "",
    )
