"""What some episodes came to, in words for a reader who does not know feint."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from feint.metrics import RETURN, SUCCESS, Episode, Metric
from feint.results.formatting import joined, number
from feint.results.rows import Row
from feint.risks.record import Risk


class Failures(NamedTuple):
    verb: str
    """Empty where nothing tells a failure from any other episode."""
    count: int
    of: int

    def __str__(self) -> str:
        share = "none of" if not self.count else "all" if self.count == self.of > 1 else f"{self.count:,} of"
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
    mean = "" if is_told else f"has a mean {metric.name} of {number(metric.mean(episodes))}"
    return joined(str(failures), mean, by=", and ")


def _counts_falls(metric: Metric, episodes: Sequence[Episode]) -> bool:
    return metric.floor is not None and all(metric.of(each) == each.get("fell") for each in episodes)


def one_outcome(episode: Episode, metric: Metric, clean: Sequence[Episode], step_seconds: float | None) -> str:
    failure = failures_in([episode], clean)
    steps = episode["length"]
    time = f"{steps * step_seconds:.3g} s" if step_seconds else f"{steps:,} step{'s' * (steps != 1)}"
    told = [each for each in metric.judges if each not in (RETURN, SUCCESS) and not _counts_falls(each, [episode])]
    shown = told if told or failure.count else [RETURN]
    figures = " and ".join(f"a {each.name} of {number(each.of(episode))}" for each in shown)
    if failure.count:
        return joined(f"{failure.verb} after {time}", figures, by=", with ")
    return f"has {figures} over {time}"


def rate(row: Row, risk: Risk) -> str:
    """With the upper end of its interval. `row` is the one that holds it."""
    seen = [*row.episodes, *(found.episode for found in row.counterexamples)]
    verb = "falls" if risk.below is None and failures_in(seen, ()).verb == "falls" else "fails"

    def episodes(chance: float) -> str:
        return f"{chance:.0%} of episodes" if chance >= 0.1 else f"1 episode in {_rounded(1 / chance)}"

    def hours(chance: float) -> str:
        each_hour = risk.per_hour(chance)
        return f"{_rounded(each_hour)} times an hour" if each_hour >= 1 else f"once in {_rounded(1 / each_hour)} hours"

    def both(chance: float) -> str:
        return episodes(chance) + ("" if math.isnan(risk.per_hour(chance)) else f", or {hours(chance)}")

    bound = f"with 95% confidence, in at most {both(risk.high)}"
    if not risk.failures:
        return f"{verb} in none of {risk.episodes:,} episodes: {bound}"
    return f"{verb} in about {both(risk.probability)}; {bound}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.12g}"
