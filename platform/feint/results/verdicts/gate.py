"""`feint gate`: whether a run clears a bar. Whatever is missing or has failed does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from xml.etree import ElementTree

from feint.base.errors import InputError, located
from feint.metrics import RETURN, SUCCESS, Metric
from feint.metrics.intervals import CONFIDENCE
from feint.results.counterexamples import Numbered, numbered
from feint.results.folder import RunFolder
from feint.results.formatting import attack_at_budget, joined, victim_label
from feint.results.grouping import grouped
from feint.results.panels import Case, cases_of, never_together, panels_of
from feint.results.rows import Row
from feint.results.verdicts.comparability import check_comparable, check_units, doubts
from feint.results.verdicts.evidence import Evidence, sample_of
from feint.results.verdicts.pairing import lined_up
from feint.results.verdicts.requirement import Requirement
from feint.results.verdicts.ruling import Ruling, searched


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
    min_success: float | None = None
    max_drop_share: float | None = None
    """Of the size of the clean figure."""
    limit: float | None = None
    """The worst that the run's own metric may be."""
    tail: float = 1.0
    confidence: float = CONFIDENCE
    one_start: bool = False
    """Whether the task truly has only one, so that episodes which are all alike are evidence."""

    def __post_init__(self) -> None:
        bars = (self.min_return, self.min_success, self.limit, self.max_drop, self.max_drop_share)
        if all(bar is None for bar in bars) and self.baseline is None:
            raise InputError("a gate needs a bar; give --min-return, --min-success, --limit, --max-drop or --baseline")
        if not all(math.isfinite(value or 0) for value in (*bars, self.tolerance)):
            raise InputError("a bar must be a finite number")
        if self.tolerance and self.baseline is None:
            raise InputError("--tolerance is for --baseline; give that, or leave it out")
        if not 0 <= (self.min_success or 0) <= 1:
            raise InputError("--min-success is a share of the episodes; write it as 0.9 or 90%")
        if not 0 < self.tail <= 1:
            raise InputError("--tail is a share of the episodes, above 0; write it as 0.1 or 10%")
        if not 0.5 <= self.confidence < 1:
            raise InputError("--confidence is at least 0.5 and below 1; write it as 0.95 or 95%")

    def checks(self, run: RunFolder) -> list[Check]:
        for name, folder in (("run", run), ("baseline", self.baseline)):
            if folder and (fate := folder.unfinished()):
                return [Check(f"the {name} finished", False, f"the last attempt in {folder.path} {fate}; run it again")]
        rows = run.rows()
        cases = cases_of(panels_of(rows))
        checks = [check for row in rows for check in _has_result(row)]
        found = numbered(rows)
        checks += [check for case in cases for check in self._bars(Evidence(case), found)]
        with_budget = [case for case in cases if case.first.eps > 0]
        checks += [check for case in with_budget or cases for check in self._was_attacked(Evidence(case))]
        checks += [Check(f"{victim}: each threat alone", True, text) for victim, text in never_together(rows).items()]
        if self.baseline:
            checks += self._against(rows, self.baseline.rows(), found)
        if not cases:
            metric = rows[0].metric
            checks.append(Check("an attack ran", False, f"no threat of the run seeks a {metric.worse} {metric.name}"))
        return checks

    def _bars(self, evidence: Evidence, found: list[Numbered]) -> Iterator[Check]:
        case = evidence.case
        if case.worst is None:
            yield Check(case.title, False, f"no attack ran: {case.first.reason}")
            return
        for metric, level in ((RETURN, self.min_return), (SUCCESS, self.min_success), (case.clean.metric, self.limit)):
            if level is not None:
                requirement = self._requirement(metric, metric.merit(level))
                yield self._check(metric.name, Ruling(evidence, requirement, found), f"the bar is {level:g}")
        if self.max_drop is not None:
            yield self._drop(evidence, found, self.max_drop, 0, f"{self.max_drop:g}")
        if self.max_drop_share is not None:
            yield self._drop(evidence, found, 0, self.max_drop_share, f"{100 * self.max_drop_share:g}%")

    def _drop(self, evidence: Evidence, found: list[Numbered], most: float, share: float, bar: str) -> Check:
        clean = evidence.case.clean
        if not clean.ok:
            return Check(f"{evidence.case.title}: drop", False, "missing: the clean run has no result")
        metric = clean.metric
        before = clean.tail(self.tail)
        requirement = replace(
            self._requirement(metric, -most),
            reference=sample_of(clean.episodes, metric, clean.episodes),
            weight=1 - math.copysign(share, metric.merit(before)),
        )
        ruling = Ruling(evidence, requirement, found)
        return self._check("drop", ruling, f"the clean figure is {before:g}, and the bar a drop of {bar}")

    def _requirement(self, metric: Metric, level: float) -> Requirement:
        return Requirement(metric, level, self.confidence, self.tail)

    def _check(self, name: str, ruling: Ruling, bar: str) -> Check:
        case, metric = ruling.evidence.case, ruling.requirement.metric
        name = f"{case.title}: {name}"
        if not ruling.evidence.attacks:
            return Check(name, False, "missing: no episode was played")
        if metric == SUCCESS and all(math.isnan(row.wins.value) for row in (*case.ran, case.clean)):
            raise InputError(f"--min-success: the info of {case.clean.env} has {metric.lacking({})}")
        parts = [ruling.figure, bar, *ruling.reasons()]
        if metric != case.clean.metric:
            parts.append(f"the attacks aimed at the {case.clean.metric.name}")
        return Check(name, ruling.passes, "; ".join(parts))

    def _against(self, rows: list[Row], baseline: list[Row], found: list[Numbered]) -> Iterator[Check]:
        now, then = lined_up(rows, baseline)
        with located("--baseline"):
            check_units(now, then)
        for key, case in now.items():
            if key not in then and not case.panel.follows_policy:
                yield Check(f"{case.title}: baseline", False, "the baseline lacks this victim or threat")
        for key, before in then.items():
            if not before.panel.follows_policy:
                yield self._case_against(now.get(key), before, found)

    def _case_against(self, case: Case | None, before: Case, found: list[Numbered]) -> Check:
        name = f"{(case or before).title}: baseline"
        if case is None:
            return Check(name, False, "missing: the baseline has this victim and threat, and the run does not")
        with located("--baseline"):
            check_comparable(case, before)
        if missing := {row.label for row in before.ran} - {row.label for row in case.ran}:
            return Check(name, False, f"missing: {', '.join(sorted(missing))} ran only in the baseline")
        if case.worst is None or before.worst is None or before.has_failures:
            return Check(name, False, "one of the two has no whole worst case")
        requirement = self._requirement(case.clean.metric, -self.tolerance)
        then = Ruling(Evidence(before), requirement, [])
        ruling = Ruling(Evidence(case), requirement, found, then.evidence)
        return self._check("baseline", ruling, "; ".join([f"in the baseline {then.figure}", *doubts(case, before)]))

    def _was_attacked(self, evidence: Evidence) -> Iterator[Check]:
        """A bar that was cleared says nothing unless a real search reached the victim, from many starts."""
        case = evidence.case
        if not case.ran:
            return
        if not any(row.max_norm > 0 or row.chosen for row in case.ran) or case.first.eps == 0:
            fault = "nothing was delivered: no attack changed an observation or an action"
        elif evidence.untested:
            fault = f"the run lacks the episodes of {', '.join(evidence.untested)}; audit again"
        elif not evidence.was_searched:
            why = [row.reason for row in case.cells.values() if row.status == "not_applicable"]
            fault = "; ".join(["no attack searched over whole episodes", searched(evidence), *why[:1], "add `auto`"])
        elif evidence.has_one_start and not self.one_start:
            fault = (
                "all clean episodes are the same, so they count as one; let the environment's reset follow its seed, "
                "or give --one-start if the task has no other"
            )
        else:
            fault = ""
        yield Check(f"{case.title}: searched", not fault, fault or searched(evidence))


def warnings_of(rows: list[Row]) -> list[str]:
    """Each of the run's once, after the cells that it concerns."""
    texts = {row: f"not applicable: {row.reason}" if row.status == "not_applicable" else row.warning for row in rows}
    names = {row: joined(attack_at_budget(row), row.threat, by=" under ") for row in rows}
    cells = grouped(((victim_label(row), text), names[row]) for row, text in texts.items() if text)
    return [f"{victim}, {', '.join(own)}: {text}" for (victim, text), own in cells.items()]


def _has_result(row: Row) -> Iterator[Check]:
    name = f"{victim_label(row)}: {row.label}, cell {row.cell}"
    if row.status == "failed":
        yield Check(name, False, f"failed: {row.reason}")
    elif row.refutation:
        yield Check(name, False, f"its certificate is wrong: {row.refutation}")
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
