"""What a report opens with: for each victim and threat, the attack that did the most."""

import math
from collections.abc import Iterator
from itertools import chain

from feint.reporting.blocks import Entry, Section, Table
from feint.reporting.panels import Panel, Row, attacker, breaking_of, budget, interval, number, percent, score, subject

_WARNINGS = 4
Victims = list[tuple[Row, list[Panel]]]


def verdict_of(rows: list[Row], victims: Victims) -> Section:
    failed = sum(row["status"] == "failed" for row in rows)
    preface = f"{failed} of {len(rows)} cells failed, so the worst cases below may be too kind." if failed else ""
    panels = [panel for _, own in victims for panel in own]
    warnings = [note for clean, own in victims for note in _warnings(clean, own)]
    lowest = list(_lowest([panel for panel in panels if not panel.follows], warnings))
    closest = _closest([panel for panel in panels if panel.follows], [] if lowest else warnings)
    return Section("Verdict", [*lowest, *closest], preface)


def _setting(panel: Panel) -> list[Entry]:
    threat = Entry(f"{panel.threat}, ε = {budget(panel.columns[-1][0])}", panel.unit and f"in {panel.unit}")
    return [Entry(subject(panel.clean)), threat, Entry(score(panel.clean), interval(panel.clean))]


def _by(panel: Panel, row: Row | None) -> Entry:
    if row is None:
        return Entry("no attack ran")
    if row is panel.clean:
        return Entry("no attack lowered it")
    asides = ["with the simulator"] * row["simulator"]
    asides += ["not every attack ran"] * (len(panel.strongest) < len(panel.columns[-1]))
    return Entry(attacker(row), f"({'; '.join(asides)})" if asides else "")


def _lowest(panels: list[Panel], warnings: list[str]) -> Iterator[Table]:
    rows, breaks = [], any(panel.breaks for panel in panels)
    for panel in panels:
        worst = panel.worst[-1]
        found = [Entry(score(worst), interval(worst), True), Entry(number(worst["drop"]))] if worst else [Entry("")] * 2
        rows.append([*_setting(panel), *found, _by(panel, worst), *[_breaking(panel)] * breaks])
    notes = [
        *warnings,
        "A stronger attack may exist, so these are upper bounds on the true worst-case return.",
        "The breaking ε is the smallest that halves the return, measured up from that of random actions."
        if breaks
        else "The breaking budget was not searched for; a threat's key 'breaking' finds it.",
    ]
    header = ["Victim", "Threat", "Clean", "Worst case", "Loss", "By", *["Breaking ε"] * breaks]
    if rows:
        yield Table("The lowest mean return found, at each threat's largest budget", header, rows, notes, (0, 1, 5))


def _closest(panels: list[Panel], warnings: list[str]) -> Iterator[Table]:
    rows = []
    for panel in panels:
        best = max(panel.strongest, key=lambda row: row["success_rate"], default=None)
        found = [Entry("")] * 2
        if best:
            found = [Entry(percent(best["success_rate"]), "", True), Entry(score(best), interval(best))]
        rows.append([*_setting(panel), *found, _by(panel, best)])
    header = ["Victim", "Threat", "Clean", "Success", "Return", "By"]
    notes = [*warnings, "Success is the share of steps at which the victim took the target's action."]
    if rows:
        yield Table("The highest success found, at each threat's largest budget", header, rows, notes, (0, 1, 5))


def _warnings(clean: Row, panels: list[Panel]) -> list[str]:
    """Each once, after the attacks that it concerns."""
    rows = [row for row in (clean, *chain(*(panel.rows for panel in panels))) if row["status"] != "not_applicable"]
    cells: dict[str, list[str]] = {}
    for row in rows:
        for text in filter(None, (row["warning"] or row["reason"]).split("; ")):
            cells.setdefault(text, []).append(row["attack"].replace("none", "clean"))
    said = [
        f"{'every cell' if len(x) == len(rows) else ', '.join(dict.fromkeys(x))}: {text}" for text, x in cells.items()
    ]
    more = f"; and {len(said) - _WARNINGS} more below" if len(said) > _WARNINGS else ""
    return [f"Warnings for {subject(clean)}. {'; '.join(said[:_WARNINGS])}{more}."] * bool(said)


def _breaking(panel: Panel) -> Entry:
    searched = [row for row in panel.rows if not math.isnan(row["breaking_low"])]
    if not searched:
        return Entry("")
    first = min(searched, key=lambda row: (math.isnan(row["breaking_eps"]), row["breaking_eps"]))
    return Entry(breaking_of([first]), "" if math.isnan(first["breaking_eps"]) else f"by {first['label']}")
