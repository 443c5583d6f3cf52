"""Lines the cells of two runs up."""

from collections.abc import Sequence
from typing import NamedTuple

from feint.results.panels import Case, panels_of
from feint.results.records import ThreatKey
from feint.results.rows import Row


class CaseKey(NamedTuple):
    """What pairs a case of one run with that of another."""

    victim: tuple[object, ...]
    threat: ThreatKey
    """Without the victim, the units and its name."""
    eps: float
    unit: str
    repeat: int = 0
    """Counts the cases of one run that differ only in their scale."""


def lined_up(first: list[Row], second: list[Row]) -> tuple[dict[CaseKey, Case], dict[CaseKey, Case]]:
    """Cases pair by victim, defence and metric. Where each run has only one of those, its name does not count."""
    paired_by = [
        name
        for name in ("victim", "defense", "metric")
        if any(len({getattr(row, name) for row in rows}) > 1 for rows in (first, second))
    ]
    return _keyed(first, paired_by), _keyed(second, paired_by)


def _keyed(rows: list[Row], paired_by: Sequence[str]) -> dict[CaseKey, Case]:
    cases: dict[CaseKey, Case] = {}
    for panel in panels_of(rows):
        victim = tuple(getattr(panel.clean, name) for name in paired_by)
        threat = panel.first.threat_key._replace(
            victim="", defense="", eps_unit="", scale_of="", threat="", metric=None
        )
        for case in panel.cases:
            key = CaseKey(victim, threat, case.first.eps, case.first.eps_unit)
            while key in cases:
                key = key._replace(repeat=key.repeat + 1)
            cases[key] = case
    return cases
