"""The summary of `feint harden`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from feint.metrics import LENGTH, SUCCESS
from feint.metrics.intervals import share_interval
from feint.results.formatting import budget, interval, joined, limits, number
from feint.results.panels import Case, panels_of
from feint.results.records import CellRecord
from feint.results.render.blocks import Table, entries
from feint.results.render.console_tables import print_table
from feint.results.risks import risks_of
from feint.results.rows import Row
from feint.results.verdicts.comparison import comparison, gains
from feint.results.verdicts.gate import Gate, Verdict
from feint.risks.settings import Criterion
from feint.suite.drivers.harden import Finetuned
from feint.suite.schema.requirements import Requirement
from feint.suite.steps.base import PolicyRef

_VALUE = attrgetter("value")
_MARGIN = 0.1
"""Of the clean mean. Without a flag of success, an episode fails if it is this much worse than any clean one."""


class _Found(NamedTuple):
    value: float
    origin: str


@dataclass(frozen=True)
class Summary:
    finetuned: Finetuned
    trained_against: CellRecord
    """A cell under the threat of the fine-tuning."""
    requirements: Sequence[Requirement] = ()
    step_seconds: float | None = None

    def of(self, before: list[Row], after: list[Row], card: Path, notes: Sequence[str]) -> str:
        assert self.finetuned.hardened
        text = StringIO()
        console = Console(file=text, highlight=False, markup=False, emoji=False, soft_wrap=True, width=120)
        console.print(f"\nA is the original, and B is the hardened policy in {card}.")
        for table in (*comparison(before, after), self._kept(), *self._requirements(before, after)):
            print_table(table, console)
        console.print("", *gains(before, after), *self._by_chance(before, after), "", sep="\n")
        original = self._worst("the original", before, self.finetuned.trials[0].policy)
        console.print(*original, *self._worst("the hardened policy", after, self.finetuned.hardened), *notes, sep="\n")
        return text.getvalue()

    def without_gain(self, before: list[Row]) -> str:
        original, *trials = self.finetuned.trials
        clean = next(row for row in before if row.is_clean)
        costs = (self.finetuned.objective.costs(trial.evaluation.clean) for trial in trials)
        lost = ", ".join(dict.fromkeys(metric.name for own in costs for metric in own))
        lines = [
            "Nothing was gained: no round of fine-tuning beat the original, so no policy was written.",
            *[f"Some rounds did not keep the clean {lost}. If you can do without that, name it in --trade."]
            * bool(lost),
            f"Without an attack, the mean return stays {number(clean.by_return.mean)}.",
            *self._worst("the original", before, original.policy),
        ]
        return "".join(f"{line}\n" for line in lines)

    def _kept(self) -> Table:
        objective, (then, now) = self.finetuned.objective, self.finetuned.clean
        verdicts = dict.fromkeys(objective.kept, "kept") | dict.fromkeys(objective.costs(now, then), "NOT kept")
        rows = [
            entries(metric.label, number(metric.mean(then)), number(metric.mean(now)), verdicts.get(metric, ""))
            for metric in objective.measured
        ]
        return Table(f"Without an attack, over {len(now)} episodes", ["mean", "A", "B", ""], rows, text_columns=(0, 3))

    def _requirements(self, *runs: list[Row]) -> Iterator[Table]:
        def passes(requirement: Requirement, rows: list[Row]) -> str:
            checks = Gate([requirement]).judged(rows)
            return "passes" if Verdict(checks) else "fails" if any(each.is_refuted for each in checks) else "not shown"

        rows = [
            entries(each.name or ", ".join(each.bars), *(passes(each, run) for run in runs))
            for each in self.requirements
        ]
        if rows:
            yield Table("Requirements", ["", "A", "B"], rows, ["`feint gate` on a run says why."], (0, 1, 2))

    def _by_chance(self, before: list[Row], after: list[Row]) -> Iterator[str]:
        """A risk that a requirement asked for, or else a count among the audits' own episodes."""
        drawn = ([row for row in rows if row.attack == "chance"] for rows in (before, after))
        for then, now in zip(*drawn, strict=True):
            if then.ok and now.ok and (then.risk or then.metric == before[0].metric):
                criterion = _criterion(then)
                failure = then.risk["failure"] if then.risk else criterion
                yield (
                    f"By chance under {limits(then)} {budget(then)}, where an episode fails if {failure}: "
                    f"from {self._rate(then, criterion)} to {self._rate(now, criterion)}."
                )

    def _rate(self, row: Row, criterion: Criterion) -> str:
        failures, count = sum(map(criterion.is_shown_by, row.episodes)), len(row.episodes)
        told, chances = f"{failures} of {count} episodes", (failures / count, *share_interval(failures, count))
        seconds = self.step_seconds and self.step_seconds * LENGTH.mean(row.episodes)
        for _, risk in risks_of([row]):
            chances, seconds = (risk.probability, risk.low, risk.high), risk.episode_seconds
            told = f"a probability of {'at most ' * (not risk.failures)}{risk.probability:.2g}"
        if not seconds:
            return told
        rate, low, high = (3600 * chance / seconds for chance in chances)
        return f"{told} ({joined(number(rate), interval(low, high))} an hour)"

    def _worst(self, name: str, audit: list[Row], policy: PolicyRef) -> Iterator[str]:
        """A sentence for each threat and metric."""
        met = [trial.evaluation for trial in self.finetuned.trials if trial.policy == policy]
        for case in _cases(audit):
            first, metric = case.first, case.first.metric
            means = [figure for row in (case.clean, *case.ran) for figure in _means(row)]
            episodes = [figure for row in (case.clean, *case.ran) for figure in _episodes(row)]
            if _same_threat(self.trained_against, first):
                played = [own for each in met for own in each.attacked]
                means += [_Found(metric.mean(own), "in fine-tuning") for own in played]
                episodes += [_Found(value, "in fine-tuning") for own in played for value in metric.values(own)]
            mean, episode = metric.worst(means, _VALUE), metric.worst(episodes, _VALUE)
            yield (
                f"The worst that any search found for {name} under {limits(first)} {budget(first)}: "
                f"a mean {metric.name} of {number(mean.value)} ({mean.origin}), "
                f"and {number(episode.value)} in one episode ({episode.origin})."
            )


def _criterion(original: Row) -> Criterion:
    if any("won" in episode for episode in original.clean_episodes):
        return Criterion(SUCCESS, None, True)
    metric, clean = original.metric, original.clean_episodes
    bar = metric.worst(metric.values(clean), float) - metric.merit(_MARGIN * abs(metric.mean(clean)))
    return Criterion(metric, float(f"{bar:.3g}"), False)


def _cases(rows: list[Row]) -> list[Case]:
    return [case for panel in panels_of(rows) for case in panel.cases if case.worst]


def _same_threat(first: CellRecord, second: CellRecord) -> bool:
    ours = first.threat_key._replace(victim=second.victim, metric=second.threat_key.metric)
    return (ours, first.eps) == (second.threat_key, second.eps)


def _by(row: Row, attack: str) -> str:
    return "without an attack" if row.is_clean else f"by {attack}"


def _means(row: Row) -> Iterator[_Found]:
    yield _Found(row.mean, f"{_by(row, row.chosen or row.label)} in its audit")
    for candidate in row.candidates:
        if candidate.test_mean is not None:
            yield _Found(candidate.test_mean, f"by {candidate.label} in its audit")
        if candidate.selection_mean is not None:
            yield _Found(candidate.selection_mean, f"by {candidate.label} on the selection seeds of its audit")


def _episodes(row: Row) -> Iterator[_Found]:
    yield _Found(row.metric.of(row.worst_episode), f"{_by(row, row.chosen or row.label)} in its audit")
    for found in row.counterexamples:
        yield _Found(found.value, f"{_by(row, found.attack)} on the {found.source} seed {found.seed} of its audit")
