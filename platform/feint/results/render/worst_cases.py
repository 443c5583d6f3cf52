"""What a report opens with: for each victim and threat, the attack that did the most."""

import math

from feint.results.counterexamples import Numbered, most_telling, numbered
from feint.results.formatting import (
    attack_label,
    breaking_eps,
    budget,
    interval,
    left_out,
    limits,
    mean_or_status,
    number,
    percent,
    victim_label,
)
from feint.results.grouping import once_each
from feint.results.panels import Panel, never_together, panels_of, victims_of
from feint.results.render.blocks import Entry, Section, Table, entries, estimate_entry
from feint.results.rows import Row

_WARNINGS_SHOWN = 4
_TEXT_COLUMNS = (0, 1, 5)


def verdict_section(rows: list[Row]) -> Section:
    failed = sum(row.status == "failed" for row in rows)
    preface = f"{failed} of {len(rows)} cells failed, so the worst cases below may be too kind." if failed else ""
    warnings = list(filter(None, (_warnings(clean, panels) for clean, panels in victims_of(rows))))
    untried = [f"For {victim}, {text}." for victim, text in never_together(rows).items()]
    panels = panels_of(rows)
    tables = []
    if harming := [panel for panel in panels if not panel.follows_policy]:
        tables.append(_worst_cases(harming, warnings + untried))
        found = numbered(rows)
        if telling := [each for panel in harming for each in most_telling(found, panel.rows)]:
            tables.append(_counterexamples(telling))
    if following := [panel for panel in panels if panel.follows_policy]:
        tables.append(_best_successes(following, [] if harming else warnings))
    return Section("Verdict", tables, preface)


def _mean(row: Row, strong: bool = False) -> Entry:
    return Entry(mean_or_status(row), interval(*row.interval), strong)


def _setting(panel: Panel) -> list[Entry]:
    clean = panel.clean
    victim = Entry(victim_label(clean), f"of the group {clean.group}" if clean.group else "")
    threat = Entry(f"{panel.threat}, ε = {budget(panel.cases[-1].first)}", f"in {panel.unit}" if panel.unit else "")
    return [victim, threat, _mean(clean)]


def _by(panel: Panel, row: Row | None) -> Entry:
    if row is None:
        return Entry("no attack ran")
    if row is panel.clean:
        return Entry("no attack lowered it" if row.metric.worse == "low" else "no attack raised it")
    details = []
    if row.simulator:
        details.append("with the simulator")
    if len(panel.at_largest_eps) < len(panel.attacks):
        details.append("not every attack ran")
    return Entry(attack_label(row), f"({'; '.join(details)})" if details else "")


def _worst_cases(panels: list[Panel], warnings: list[str]) -> Table:
    metric = panels[0].clean.metric
    planned = any(row.simulator for panel in panels for row in panel.at_largest_eps)
    rows = []
    for panel in panels:
        worst = panel.cases[-1].worst
        found = (_mean(worst, strong=True), number(worst.drop)) if worst else ("", "")
        reactive = _without_simulator(panel) if planned else ""
        rows.append(entries(*_setting(panel), *found, _by(panel, worst), reactive, _breaking(panel)))
    header = ["Victim", "Threat", "Clean", "Worst case", "Loss", "By", "Without the simulator", "Breaking ε"]
    omissions = {name: why for panel in panels for row in panel.at_largest_eps for name, why in row.left_out.items()}
    side = "upper" if metric.worse == "low" else "lower"
    notes = [
        *warnings,
        *([f"These candidates of auto could not run: {left_out(omissions)}."] if omissions else []),
        f"A stronger attack may exist, so these are {side} bounds on the true worst-case {metric.name}.",
        f"The breaking ε is the smallest that halves the {metric.name}, measured up from that of random actions."
        if any(panel.searched_breaking for panel in panels)
        else "The breaking budget was not searched for; a threat's key 'breaking' finds it.",
    ]
    title = f"The {metric.worst_word} mean {metric.name} found, at each threat's largest budget"
    return Table(title, header, rows, notes, _TEXT_COLUMNS).without_empty_columns()


def _counterexamples(telling: list[Numbered]) -> Table:
    rows = []
    for each in telling:
        place, row, found = each
        setting = str(place), victim_label(row), f"{limits(row)}, ε = {budget(row)}"
        outcome = Entry(each.outcome, strong=True), str(found.episode["length"])
        origin = Entry(found.attack, "(shrunk)" * found.is_shrunk), Entry(str(found.seed), f"({found.source})")
        rows.append(entries(*setting, *outcome, found.in_words, *origin))
    header = ["Number", "Victim", "Threat", "Outcome", "Steps", "With", "Under", "Seed"]
    note = "The worst single episodes that any step played. 'feint replay RUN --counterexample NUMBER' plays one again."
    if any(each.found.is_shrunk for each in telling):
        note += " A shrunk one keeps only the parts that the failure needs."
    return Table("Counterexamples", header, rows, [note], (1, 2, 3, 5, 6)).without_empty_columns()


def _without_simulator(panel: Panel) -> Entry:
    rows = [row for row in panel.at_largest_eps if not math.isnan(row.no_simulator.value)]
    if not rows:
        return Entry("")
    worst = panel.clean.metric.worst([*rows, panel.clean], lambda row: row.no_simulator.value)
    return estimate_entry(worst.no_simulator, f"by {worst.no_simulator_chosen or worst.label}")


def _best_successes(panels: list[Panel], warnings: list[str]) -> Table:
    rows = []
    for panel in panels:
        best = max(panel.at_largest_eps, key=lambda row: row.success_rate, default=None)
        found = [Entry(percent(best.success_rate), strong=True), _mean(best)] if best else [Entry(""), Entry("")]
        rows.append([*_setting(panel), *found, _by(panel, best)])
    header = ["Victim", "Threat", "Clean", "Success", panels[0].clean.metric.name.capitalize(), "By"]
    notes = [*warnings, "Success is the share of steps at which the victim took the target's action."]
    return Table("The highest success found, at each threat's largest budget", header, rows, notes, _TEXT_COLUMNS)


def _warnings(clean: Row, panels: list[Panel]) -> str:
    """Each once, after the attacks that it concerns."""
    attacked = [row for panel in panels for row in panel.rows]
    rows = [row for row in (clean, *attacked) if row.status != "not_applicable"]
    texts = [(text, row) for row in rows for text in (row.warning or row.reason).split("; ") if text]
    lines = once_each(((text, "clean" if row.is_clean else row.attack) for text, row in texts), len(rows), "every cell")
    if len(lines) > _WARNINGS_SHOWN:
        lines[_WARNINGS_SHOWN:] = [f"and {len(lines) - _WARNINGS_SHOWN} more below"]
    return f"Warnings for {victim_label(clean)}. {'; '.join(lines)}." if lines else ""


def _breaking(panel: Panel) -> Entry:
    searched = [row for row in panel.rows if row.searched_breaking]
    broken = [row for row in searched if not math.isnan(row.breaking_eps.value)]
    if not broken:
        return Entry(breaking_eps(searched[:1]))
    first = min(broken, key=lambda row: row.breaking_eps.value)
    return Entry(breaking_eps([first]), f"by {first.label}")
