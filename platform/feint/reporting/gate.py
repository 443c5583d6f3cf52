"""`feint gate`: whether a run clears a bar. Whatever is missing or has failed does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from feint.base.errors import InputError, located
from feint.metrics import RETURN, SUCCESS, Metric
from feint.reporting.comparability import check_comparable, check_units
from feint.reporting.folder import RunFolder
from feint.reporting.formatting import attack_at_budget, interval, joined, victim_label
from feint.reporting.pairing import lined_up
from feint.reporting.panels import Case, panels_of
from feint.reporting.requirement import Requirement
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
    min_success: float | None = None
    max_drop_share: float | None = None
    """Of the size of the clean figure."""
    limit: float | None = None
    """The worst that the run's own metric may be."""
    tail: float = 1.0
    confidence: float | None = None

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
        if self.confidence is not None and not 0.5 <= self.confidence < 1:
            raise InputError("--confidence is at least 0.5 and below 1; write it as 0.95 or 95%")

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
        levels = ((RETURN, self.min_return), (SUCCESS, self.min_success), (worst.metric, self.limit))
        for metric, level in levels:
            if level is not None:
                requirement = self._requirement(metric, metric.merit(level))
                yield self._check(f"{case.title}: {metric.name}", case, requirement, f"the bar is {level:g}")
        if self.max_drop is not None:
            yield self._drop(case, self.max_drop, 0, f"{self.max_drop:g}")
        if self.max_drop_share is not None:
            yield self._drop(case, 0, self.max_drop_share, f"{100 * self.max_drop_share:g}%")

    def _drop(self, case: Case, most: float, share: float, bar: str) -> Check:
        name, clean = f"{case.title}: drop", case.clean
        if not clean.ok:
            return Check(name, False, "missing: the clean run has no result")
        metric = clean.metric
        before = clean.tail(self.tail)
        drop = max(metric.drop(before, row.tail(self.tail)) for row in (*case.ran, clean))
        relative = f" ({drop / abs(before):.1%})" if share and before else ""
        weight = 1 - math.copysign(share, metric.merit(before))
        requirement = self._requirement(metric, -most, clean, weight)
        return self._check(name, case, requirement, f"a drop of {drop:g}{relative}; the bar is {bar}", ", ")

    def _requirement(
        self, metric: Metric, level: float, reference: Row | None = None, weight: float = 1
    ) -> Requirement:
        values = metric.values(reference.episodes) if reference else ()
        return Requirement(metric, level, values, weight, self.tail, self.confidence)

    def _check(self, name: str, case: Case, requirement: Requirement, bar: str, joint: str = "; ") -> Check:
        """Every attack must meet it, and so must the clean run. The text is of the one that is furthest from that."""
        metric = requirement.metric
        rows = [row.under(metric) for row in (*case.ran, case.clean) if row.ok and row.episodes]
        if not rows:
            return Check(name, False, "missing: no episode was played")
        if metric == SUCCESS and all(math.isnan(row.wins.value) for row in rows):
            raise InputError(f"--min-success: the info of {case.clean.env} has {metric.lacking({})}")
        values = {row: metric.values(row.episodes) for row in rows}
        worst = min(rows, key=lambda row: (requirement.assured_margin(values[row]), requirement.margin(values[row])))
        passed = requirement.is_met_by(values[worst])
        text = self._described(worst) + joint + bar
        if self.confidence is not None:
            if worst.distinct_episodes < 2:
                return Check(name, False, f"{text}; no two episodes differ, so there is no interval")
            text += f"; {self._assurance(requirement, values[worst], passed)}"
        if metric != case.clean.metric:
            text += f"; the attacks aimed at the {case.clean.metric.name}, so this may be too kind"
        return Check(name, passed, text)

    def _assurance(self, requirement: Requirement, values: list[float], passed: bool) -> str:
        assert self.confidence
        opening = f"the {100 * self.confidence:g}% interval {'clears it' if passed else 'does not clear it'}"
        needed = requirement.episodes_needed(values)
        if needed is None:
            return f"{opening}, and no number of episodes like these would"
        return f"{opening}, which needs {needed:,} episodes like these, and the run has {len(values):,}"

    def _described(self, worst: Row) -> str:
        beyond = "below" if worst.metric.worse == "low" else "above"
        who = f"no attack goes {beyond} the clean {worst.metric.name}," if worst.is_clean else f"{worst.label} leaves"
        if self.tail < 1:
            return f"{who} {worst.tail(self.tail):g} in the worst {100 * self.tail:g}% of the episodes"
        return joined(who, f"{worst.mean:g}", interval(*worst.interval))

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
        then = metric.worst([row for row in (*before.ran, before.clean) if row.ok], lambda row: row.tail(self.tail))
        requirement = self._requirement(metric, -self.tolerance, then)
        return self._check(name, case, requirement, f"in the baseline {self._described(then)}")


def _was_attacked(case: Case) -> Iterator[Check]:
    """A bar that was cleared says nothing unless a real attack reached the victim."""
    real = [row for row in case.ran if set(row.selection or [row.attack]) != {"random"}]
    if case.ran and not real:
        why = [row.reason for row in case.cells.values() if row.status == "not_applicable"]
        text = "; ".join(["only random noise ran, which is no attack", *why[:1], "add `auto` or `square`"])
        yield Check(f"{case.title}: attacked", False, text)
    # `auto` falls back on the clean episodes only after its winner has changed them.
    elif real and not any(row.max_norm > 0 or row.chosen == "none" for row in real):
        yield Check(
            f"{case.title}: attacked", False, "nothing was delivered: no attack changed an observation or an action"
        )


def warnings_of(rows: list[Row]) -> list[str]:
    """Each of the run's once, after the cells that it concerns."""
    cells: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        text = f"not applicable: {row.reason}" if row.status == "not_applicable" else row.warning
        if text:
            cells.setdefault((victim_label(row), text), []).append(attack_at_budget(row))
    return [f"{victim}, {', '.join(names)}: {text}" for (victim, text), names in cells.items()]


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
