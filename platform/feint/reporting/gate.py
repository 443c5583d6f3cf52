"""`feint gate`: whether a run clears a bar. Whatever is missing or has failed does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from feint.base.errors import InputError, located
from feint.reporting.folder import RunFolder
from feint.reporting.likeness import check_units, differences
from feint.reporting.pairing import Case, cases_of, lined_up
from feint.reporting.panels import Row, budget, interval, subject


class Check(NamedTuple):
    name: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Gate:
    """Each bar is for the lowest mean return of any attack, for every victim, threat and ε of the run."""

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
        cases = {key: case for key, case in cases_of(rows).items() if not case.follows}
        checks = [check for row in rows for check in _whole(row)]
        checks += [check for case in cases.values() for check in self._bars(case)]
        budgets = [case for case in cases.values() if case.eps > 0]
        checks += [check for case in budgets or cases.values() for check in _attacked(case)]
        checks += self._against(rows, self.baseline.rows()) if self.baseline else []
        return checks + [Check("an attack ran", False, "no threat of the run seeks a low return")] * (not cases)

    def _bars(self, case: Case) -> Iterator[Check]:
        if (worst := case.worst) is None:
            yield Check(case.title, False, f"no attack ran: {next(iter(case.cells.values()))['reason']}")
            return
        if self.min_return is not None:
            text = f"{_found(worst)}; the bar is {self.min_return:g}"
            yield Check(f"{case.title}: return", worst["mean_return"] >= self.min_return, text)
        if self.max_drop is not None:
            text = f"{_found(worst)}, a drop of {worst['drop']:g}; the bar is {self.max_drop:g}"
            yield Check(f"{case.title}: drop", worst["drop"] <= self.max_drop, text)

    def _against(self, rows: list[Row], earlier: list[Row]) -> Iterator[Check]:
        now, then = lined_up(rows, earlier)
        with located("--baseline"):
            check_units(now, then)
        for key in (key for key, case in now.items() if key not in then and not case.follows):
            yield Check(f"{now[key].title}: baseline", False, "the baseline lacks this victim or threat")
        for key, before in ((key, case) for key, case in then.items() if not case.follows):
            name, case = f"{now.get(key, before).title}: baseline", now.get(key)
            if case is None:
                yield Check(name, False, "missing: the baseline has this victim and threat, and the run does not")
            elif reasons := differences(case, before):
                raise InputError(f"--baseline: the runs cannot be compared: {'. Also, '.join(reasons)}")
            elif missing := _ran(before) - _ran(case):
                yield Check(name, False, f"missing: {', '.join(sorted(missing))} ran only in the baseline")
            elif (
                case.worst is None
                or before.worst is None
                or any(row["status"] == "failed" for row in before.cells.values())
            ):
                yield Check(name, False, "one of the two has no whole worst case")
            else:
                passed = case.worst["mean_return"] >= before.worst["mean_return"] - self.tolerance
                yield Check(name, passed, f"{_found(case.worst)}; in the baseline {_found(before.worst)}")


def _attacked(case: Case) -> Iterator[Check]:
    """A bar that was cleared says nothing unless a real attack reached the victim."""
    ran = [row for row in case.cells.values() if row["status"] == "ok"]
    real = [row for row in ran if (row["selection"].keys() or {row["attack"]}) != {"random"}]
    if ran and not real:
        why = [row["reason"] for row in case.cells.values() if row["status"] == "not_applicable"]
        text = "; ".join(["only random noise ran, which is no attack", *why[:1], "add `auto` or `square`"])
        yield Check(f"{case.title}: attacked", False, text)
    # `auto` falls back on the clean episodes only after its winner has changed them.
    elif real and not any(row["max_norm"] > 0 or row["chosen"] == "none" for row in real):
        yield Check(f"{case.title}: attacked", False, "nothing was delivered: no attack changed an observation")


def warnings_of(rows: list[Row]) -> list[str]:
    """Each of the run's once, after the cells that it concerns."""
    cells: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        text = f"not applicable: {row['reason']}" if row["status"] == "not_applicable" else row["warning"]
        if text:
            name = f"{row['label']} at {budget(row)}" if row["norm"] else "clean"
            cells.setdefault((subject(row), text), []).append(name)
    return [f"{victim}, {', '.join(names)}: {text}" for (victim, text), names in cells.items()]


def _ran(case: Case) -> set[str]:
    return {label for label, row in case.cells.items() if row["status"] == "ok"}


def _found(worst: Row) -> str:
    who = "no attack goes below the clean return," if worst["attack"] == "none" else f"{worst['label']} leaves"
    return " ".join(filter(None, (f"{who} {worst['mean_return']:g}", interval(worst))))


def _whole(row: Row) -> Iterator[Check]:
    name = f"{subject(row)}: {row['label']}, cell {row['cell']}"
    if row["status"] == "failed":
        yield Check(name, False, f"failed: {row['reason']}")
    elif row["status"] == "ok" and not math.isfinite(row["mean_return"]):
        yield Check(name, False, "missing: it has no return")


def junit(name: str, checks: list[Check]) -> bytes:
    name = _printable(name)
    counts = {"tests": str(len(checks)), "failures": str(sum(not check.passed for check in checks)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=_printable(check.name))
        text = _printable(check.text)
        ElementTree.SubElement(
            case, *(("system-out", {}) if check.passed else ("failure", {"message": text}))
        ).text = text
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _printable(text: str) -> str:
    """XML cannot hold a control character, which someone's error message may."""
    return "".join(character if character.isprintable() else " " for character in text)
