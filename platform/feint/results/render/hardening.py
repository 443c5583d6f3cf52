"""The summary of `feint harden`."""

from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from feint.hardening.rounds import Worst
from feint.results.formatting import budget, limits, number
from feint.results.panels import Case, panels_of
from feint.results.records import CellRecord
from feint.results.render.console_tables import print_table
from feint.results.rows import Row
from feint.results.verdicts.comparison import comparison, gains

_VALUE = attrgetter("value")


class Evidence(NamedTuple):
    """All that was played against one policy."""

    runs: Mapping[str, list[Row]]
    """By what the summary calls each. The first is its audit."""
    finetuning: Worst
    trained_against: CellRecord
    """A cell under the threat of the fine-tuning."""

    @property
    def audit(self) -> list[Row]:
        return next(iter(self.runs.values()))


class _Found(NamedTuple):
    value: float
    origin: str


def summary_of(original: Evidence, hardened: Evidence, card: Path, notes: Sequence[str]) -> str:
    before, after = original.audit, hardened.audit
    text = StringIO()
    console = Console(file=text, highlight=False, markup=False, emoji=False, soft_wrap=True, width=120)
    console.print(f"\nA is the original, and B is the hardened policy in {card}.")
    for table in comparison(before, after):
        print_table(table, console)
    console.print("", *gains(before, after), "", sep="\n")
    console.print(*_worst("the original", original), *_worst("the hardened policy", hardened), *notes, sep="\n")
    return text.getvalue()


def summary_without_gain(original: Evidence) -> str:
    clean = next(row for row in original.audit if row.is_clean)
    lines = [
        "Nothing was gained: no round of fine-tuning beat the original, so no policy was written.",
        f"Without an attack, the mean return stays {number(clean.by_return.mean)}.",
        *_worst("the original", original),
    ]
    return "".join(f"{line}\n" for line in lines)


def _worst(name: str, evidence: Evidence) -> Iterator[str]:
    """A sentence for each threat."""
    for case in _cases(evidence.audit):
        first = case.first
        rows = [
            (place, row)
            for place, run in evidence.runs.items()
            for other in _cases(run)
            if _same_threat(other.first, first)
            for row in (other.clean, *other.ran)
        ]
        means = [figure for place, row in rows for figure in _means(row, place)]
        episodes = [figure for place, row in rows for figure in _episodes(row, place)]
        if _same_threat(evidence.trained_against, first):
            means.append(_Found(evidence.finetuning.mean, "in fine-tuning"))
            episodes.append(_Found(evidence.finetuning.episode, "in fine-tuning"))
        mean, episode = first.metric.worst(means, _VALUE), first.metric.worst(episodes, _VALUE)
        yield (
            f"The worst that any search found for {name} under {limits(first)} {budget(first)}: "
            f"a mean {first.metric.name} of {number(mean.value)} ({mean.origin}), "
            f"and {number(episode.value)} in one episode ({episode.origin})."
        )


def _cases(rows: list[Row]) -> list[Case]:
    return [case for panel in panels_of(rows) for case in panel.cases if case.worst]


def _same_threat(first: CellRecord, second: CellRecord) -> bool:
    return (first.threat_key._replace(victim=second.victim), first.eps) == (second.threat_key, second.eps)


def _by(row: Row, attack: str) -> str:
    return "without an attack" if row.is_clean else f"by {attack}"


def _means(row: Row, place: str) -> Iterator[_Found]:
    yield _Found(row.mean, f"{_by(row, row.chosen or row.label)} in {place}")
    for candidate in row.candidates:
        if candidate.test_mean is not None:
            yield _Found(candidate.test_mean, f"by {candidate.label} in {place}")
        if candidate.selection_mean is not None:
            yield _Found(candidate.selection_mean, f"by {candidate.label} on the selection seeds of {place}")


def _episodes(row: Row, place: str) -> Iterator[_Found]:
    yield _Found(row.metric.of(row.worst_episode), f"{_by(row, row.chosen or row.label)} in {place}")
    for found in row.counterexamples:
        yield _Found(found.value, f"{_by(row, found.attack)} on the {found.source} seed {found.seed} of {place}")
