"""`feint gate`: whether a run clears a bar. Whatever is missing or has failed does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from feint.base.errors import InputError, located
from feint.reporting.comparability import check_comparable, check_units
from feint.reporting.folder import RunFolder
from feint.reporting.formatting import attack_at_budget, interval, joined, victim_label
from feint.reporting.pairing import lined_up
from feint.reporting.panels import Case, panels_of
from feint.reporting.rows import Row


class Check(NamedTuple):
    name: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Gate:
    """Each bar is for the worst case of every victim, threat and ε of the run."""

    min_return: float | None = None
    max_drop: float | None = None
    baseline: RunFolder | None = None
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if self.min_return is None and self.max_drop is None and self.baseline is None:
            raise InputError("a gate needs a bar; give --min-return, --max-drop or --baseline")
        if not all(math.isfinite(value or 0) for value in (self.min_return, self.max_drop, self.tolerance)):
            raise InputError("a bar must be a finite number")
        if self.tolerance and self.baseline is None:
            raise InputError("--tolerance is for --baseline; give that, or leave it out")

    def checks(self, run: RunFolder) -> list[Check]:
        for name, folder in (("run", run), ("baseline", self.baseline)):
            if folder and (fate := folder.unfinished()):
                return [Check(f"the {name} finished", False, f"the last attempt in {folder.path} {fate}; run it again")]
        rows = run.rows()
        cases = [case for panel in panels_of(rows) if not panel.follows_policy for case in panel.cases]
        checks = [check for row in rows for check in _has_result(row)]
        checks += [check for case in cases for check in self._bars(case)]
        with_budget = [case for case in cases if case.first.eps > 0]
        checks += [check for case in with_budget or cases for check in _was_attacked(case)]
        if self.baseline:
            checks += self._against(rows, self.baseline.rows())
        if not cases:
            metric = rows[0].metric
            checks.append(Check("an attack ran", False, f"no threat of the run seeks a {metric.worse} {metric.name}"))
        return checks

    def _bars(self, case: Case) -> Iterator[Check]:
        worst = case.worst
        if worst is None:
            yield Check(case.title, False, f"no attack ran: {case.first.reason}")
            return
        if self.min_return is not None:
            text = f"{_described(worst)}; the bar is {self.min_return:g}"
            yield Check(f"{case.title}: {worst.metric.name}", worst.metric.reaches(worst.mean, self.min_return), text)
        if self.max_drop is not None:
            text = f"{_described(worst)}, a drop of {worst.drop:g}; the bar is {self.max_drop:g}"
            yield Check(f"{case.title}: drop", worst.drop <= self.max_drop, text)

    def _against(self, rows: list[Row], baseline: list[Row]) -> Iterator[Check]:
        now, then = lined_up(rows, baseline)
        with located("--baseline"):
            check_units(now, then)
        for key, case in now.items():
            if key not in then and not case.panel.follows_policy:
                yield Check(f"{case.title}: baseline", False, "the baseline lacks this victim or threat")
        for key, before in then.items():
            if not before.panel.follows_policy:
                yield self._case_against(now.get(key), before)

    def _case_against(self, case: Case | None, before: Case) -> Check:
        name = f"{(case or before).title}: baseline"
        if case is None:
            return Check(name, False, "missing: the baseline has this victim and threat, and the run does not")
        with located("--baseline"):
            check_comparable(case, before)
        if missing := {row.label for row in before.ran} - {row.label for row in case.ran}:
            return Check(name, False, f"missing: {', '.join(sorted(missing))} ran only in the baseline")
        if case.worst is None or before.worst is None or before.has_failures:
            return Check(name, False, "one of the two has no whole worst case")
        metric = case.worst.metric
        passed = metric.merit(case.worst.mean) >= metric.merit(before.worst.mean) - self.tolerance
        return Check(name, passed, f"{_described(case.worst)}; in the baseline {_described(before.worst)}")


def _was_attacked(case: Case) -> Iterator[Check]:
    """A bar that was cleared says nothing unless a real attack reached the victim."""
    real = [row for row in case.ran if set(row.selection or [row.attack]) != {"random"}]
    if case.ran and not real:
        why = [row.reason for row in case.cells.values() if row.status == "not_applicable"]
        text = "; ".join(["only random noise ran, which is no attack", *why[:1], "add `auto` or `square`"])
        yield Check(f"{case.title}: attacked", False, text)
    # `auto` falls back on the clean episodes only after its winner has changed them.
    elif real and not any(row.max_norm > 0 or row.chosen == "none" for row in real):
        yield Check(f"{case.title}: attacked", False, "nothing was delivered: no attack changed an observation")


def warnings_of(rows: list[Row]) -> list[str]:
    """Each of the run's once, after the cells that it concerns."""
    cells: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        text = f"not applicable: {row.reason}" if row.status == "not_applicable" else row.warning
        if text:
            cells.setdefault((victim_label(row), text), []).append(attack_at_budget(row))
    return [f"{victim}, {', '.join(names)}: {text}" for (victim, text), names in cells.items()]


def _described(worst: Row) -> str:
    beyond = "below" if worst.metric.worse == "low" else "above"
    who = f"no attack goes {beyond} the clean {worst.metric.name}," if worst.is_clean else f"{worst.label} leaves"
    return joined(who, f"{worst.mean:g}", interval(*worst.interval))


def _has_result(row: Row) -> Iterator[Check]:
    name = f"{victim_label(row)}: {row.label}, cell {row.cell}"
    if row.status == "failed":
        yield Check(name, False, f"failed: {row.reason}")
    elif row.ok and not math.isfinite(row.mean):
        yield Check(name, False, f"missing: it has no {row.metric.name}")


def junit(name: str, checks: list[Check]) -> bytes:
    name = _printable(name)
    counts = {"tests": str(len(checks)), "failures": str(sum(not check.passed for check in checks)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=_printable(check.name))
        text = _printable(check.text)
        if check.passed:
            ElementTree.SubElement(case, "system-out").text = text
        else:
            ElementTree.SubElement(case, "failure", message=text).text = text
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _printable(text: str) -> str:
    """XML cannot hold a control character, which someone's error message may."""
    return "".join(character if character.isprintable() else " " for character in text)
