"""What some episodes came to, in words for a reader who does not know feint."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from feint.metrics import RETURN, SUCCESS, Episode, Metric
from feint.results import attempts
from feint.results.formatting import NORMS, joined, number, victim_label
from feint.results.rows import Row
from feint.risks.record import Risk
from feint.suite.schema.requirements import Requirement
from feint.threat.channel import channel_named


class Failures(NamedTuple):
    verb: str
    """Empty where nothing tells a failure from any other episode."""
    failed: int
    of: int

    def __str__(self) -> str:
        share = "none of" if not self.failed else "all" if self.failed == self.of > 1 else f"{self.failed:,} of"
        return f"{self.verb} in {share} {self.of:,} episode{'s' * (self.of > 1)}" if self.verb else ""


def failures_in(episodes: Sequence[Episode], clean: Sequence[Episode]) -> Failures:
    """A failure is a fall only where the environment says so. One that says nothing may still end an episode sooner,
    and with a lower return, than is usual without an attack."""
    falls = [each["fell"] for each in episodes if "fell" in each]
    if any("won" in each for each in (*episodes, *clean)):
        lost = [each for each in episodes if not SUCCESS.of(each)]
        if not falls or not all(each.get("fell") for each in lost):
            return Failures("fails", len(lost), len(episodes))
    if falls:
        return Failures("falls", sum(falls), len(episodes))
    usual = {key: min((each[key] for each in clean), default=0) for key in ("length", "return")}
    early = sum(each["ended"] == "terminated" and all(each[key] < usual[key] for key in usual) for each in episodes)
    return Failures("ends early" if early else "", early, len(episodes))


def outcome(episodes: Sequence[Episode], metric: Metric, clean: Sequence[Episode]) -> str:
    """Whatever the metric, it tells of the failures."""
    failures = failures_in(episodes, clean)
    is_told = metric == SUCCESS or (failures.verb == "falls" and _counts_falls(metric, episodes))
    mean = "" if is_told else f"has a {_mean(metric)} of {number(metric.mean(episodes))}"
    return joined(str(failures), mean, by=", and ")


def _mean(metric: Metric) -> str:
    return f"mean {metric.label.removeprefix('mean ').removeprefix('any ')}"


def _counts_falls(metric: Metric, episodes: Sequence[Episode]) -> bool:
    return metric.floor is not None and all(metric.of(each) == each.get("fell") for each in episodes)


def one_outcome(episode: Episode, metric: Metric, clean: Sequence[Episode], step_seconds: float | None) -> str:
    failure = failures_in([episode], clean)
    steps = episode["length"]
    time = f"{steps * step_seconds:.3g} s" if step_seconds else f"{steps:,} step{'s' * (steps != 1)}"
    told = [each for each in metric.judges if each not in (RETURN, SUCCESS) and not _counts_falls(each, [episode])]
    shown = told if told or failure.failed else [RETURN]
    figures = " and ".join(f"{each.label} {number(each.of(episode))}" for each in shown)
    return joined(f"{failure.verb} after {time}" if failure.failed else f"runs for {time}", figures, by=", with ")


def rate(row: Row, risk: Risk) -> tuple[str, str]:
    """The estimate, and the upper end of its interval. `row` is the one that holds it."""
    seen = [*row.episodes, *(found.episode for found in row.counterexamples)]
    verb = "falls" if risk.below is None and failures_in(seen, ()).verb == "falls" else "fails"

    def often(chance: float) -> str:
        episodes = f"{chance:.0%} of episodes" if chance >= 0.1 else f"1 episode in {_rounded(1 / chance)}"
        return joined(episodes, _each_hour(risk.per_hour(chance)), by=", or ")

    found = f"about {often(risk.probability)}" if risk.failures else f"none of {risk.episodes:,} episodes"
    return f"{verb} in {found}", f"with 95% confidence in at most {often(risk.high)}"


def _each_hour(count: float) -> str:
    if math.isnan(count):
        return ""
    return f"{_rounded(count)} times an hour" if count > 1 else f"once in {_rounded(1 / count)} hours"


def asked(requirement: Requirement, metric: Metric) -> str:
    """Of one with a single bar."""
    among = f", over the worst {100 * requirement.tail:g}% of episodes" * (requirement.tail < 1)
    if risk := requirement.max_risk:
        below = "" if requirement.below is None else f", by a {metric.label} worse than {requirement.below:g}"
        return f"failures an {'hour' if risk.unit == '/h' else 'episode'} at most {risk.value:g}{below}"
    if requirement.max_drop:
        return f"{_mean(metric)} at most {requirement.max_drop} worse than undisturbed{among}"
    level, side = getattr(requirement, requirement.bars[0]), "at least" if metric.worse == "low" else "at most"
    if metric.floor is None:
        return f"{_mean(metric)} {side} {level:g}{among}"
    return f"{metric.name} in {side} {100 * level:g}% of episodes{among}"


def policy_name(row: Row) -> str:
    """With its folder, where the victim was only named after its file."""
    is_file = row.source and attempts.name_after(row.source) == row.victim
    return victim_label(row).replace(row.victim, row.source, 1) if is_file else victim_label(row)


def limits_in_words(row: Row) -> str:
    def told(name: str, element: dict[str, Any]) -> str:
        if "limits" in element:
            return element["limits"] if element["limits"].startswith(name) else f"{name} ({element['limits']})"
        return f"{name} ±{element['tolerance']:g}" if "tolerance" in element else name

    own = "; ".join(told(name, element) for name, element in row.elements.items())
    kind = channel_named(row.channel).words(row.channel, "" if own else f"{NORMS[row.norm]} errors", row.eps_unit)
    return joined(own, "" if row.stated_elements else kind, row.change, by=", ")


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.12g}"
