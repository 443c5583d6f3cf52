"""A leaderboard's tables, as a page of the manual. Rows of two protocols never share one."""

import csv
from collections.abc import Iterator, Sequence
from itertools import product

from feint.base.settings import ZOO
from feint.board.table import Board, Figure, Record
from feint.metrics import RETURN
from feint.results.formatting import joined, number
from feint.results.grouping import grouped
from feint.results.render.blocks import Entry, Table, entries, estimate_entry
from feint.results.render.exports import markdown
from feint.results.render.ranking import RANKS, ranked
from feint.results.statistics import Estimate, chance_of_lower, interquartile_mean
from feint.victims import zoo

_FEWEST_RUNS = 5
_SCALES = {"own": "each policy's own scale", "fixed": "the fixed scale"}
_ROBOTS = {"sensors": "Breaking multiple", "push": "Smallest felling push, m/s", "risk": "Falls per hour"}
_LEAD = """# The leaderboard

`feint leaderboard` writes this page. [The manual](../../docs/leaderboard.md) defines the protocol and each column.
A heading names the protocol of its rows, the version of `auto`, and a digest of their settings.
Each figure is what one search found.
[Longer searches have beaten some](../zoo.md#records-that-longer-searches-beat)."""


def page(board: Board) -> str:
    records, whole = board.records(), board.names(())
    current = {name for name, record in records.items() if board.is_current(record)}
    measured = f"**Rows measured: {len(current.intersection(whole))} of {len(whole)}**, under today's protocol."
    parts = [_LEAD, measured]
    current_first = sorted(records.values(), key=lambda record: record.name not in current)
    for protocol, own in grouped((record.protocol, record) for record in current_first).items():
        parts.append(f"## {'' if own[0].name in current else 'An earlier protocol: '}{markdown.escaped(protocol)}")
        for table in _tables(board, own):
            parts += [f"### {markdown.escaped(table.title)}", markdown.table(table.without_empty_columns())]
    return "\n\n".join(parts) + "\n"


def _policy(record: Record) -> str:
    return record.name.rpartition("/")[0]


def _worst(record: Record) -> Figure:
    return record.figures.get("planned") or record.figures["reactive"]


def _tables(board: Board, records: Sequence[Record]) -> Iterator[Table]:
    if "reactive" not in records[0].figures:
        yield _robots(records)
        return

    def title(record: Record) -> tuple[bool, str]:
        entry, scale = zoo.entry_of(ZOO + _policy(record)), _SCALES[record.name.rpartition("/")[2]]
        return bool(entry.run), f"{record.env}, ε = {entry.eps:g} on {scale}"

    file, adversaries = board.folder / "adversaries.csv", {}
    for name, *figures in list(csv.reader(file.read_text(encoding="utf-8").splitlines()))[1:] if file.is_file() else ():
        adversaries[f"{name.removeprefix(ZOO)}/own"] = Estimate(*map(float, figures))
    for (are_runs, threat), own in sorted(grouped((title(record), record) for record in records).items()):
        if are_runs:
            yield from _methods(threat, own, board)
        yield _policies(f"{'Training runs' if are_runs else 'Policies'}: {threat}", own, adversaries)


def _policies(title: str, records: Sequence[Record], adversaries: dict[str, Estimate]) -> Table:
    records = sorted(records, key=lambda record: -_worst(record).estimate.value)
    columns = [[record.figures["reactive"] for record in records], list(map(_worst, records))]
    rows = []
    for record, *figures in zip(records, *columns, strict=True):
        clean, worst = zoo.entry_of(ZOO + _policy(record)).published or (float("nan"),) * 2
        cells: list[Entry | str] = [_policy(record), estimate_entry(record.figures["clean"].estimate), number(clean)]
        for figure, column in zip(figures, columns, strict=True):
            by = f"{figure.by.partition('(')[0]}, {len(figure.returns)} episodes"
            cells += ranked(figure.estimate, by, [each.estimate for each in column], RETURN)
        released = estimate_entry(adversaries.get(record.name, Estimate()))
        rows.append(entries(*cells, released, number(worst) if record.name.endswith("/own") else ""))
    header = ["Policy", "Clean", "Published clean", "Rank", "Worst without the simulator", "Rank with it"]
    notes = [RANKS, *(f"{_policy(record)}: {record.warning}" for record in records if record.warning)]
    if pairs := [(record, adversaries[record.name]) for record in records if record.name in adversaries]:
        without = sum(record.figures["reactive"].estimate.high < theirs.low for record, theirs in pairs)
        with_it = sum(_worst(record).estimate.high < theirs.low for record, theirs in pairs)
        notes.append(f"Clearly below {with_it} of {len(pairs)} released adversaries, and {without} without simulator.")
    return Table(title, [*header, "Worst with it", "Released adversary", "Published worst"], rows, notes)


def _methods(threat: str, records: Sequence[Record], board: Board) -> Iterator[Table]:
    runs = grouped((_policy(record).partition("/")[2].rsplit("-", 2)[0], record) for record in records)
    worst = {method: [[_worst(run).estimate.value for run in own]] for method, own in runs.items()}
    means = {method: interquartile_mean(own) for method, own in worst.items() if len(own[0]) >= _FEWEST_RUNS}
    order = sorted(means, key=lambda method: -means[method].value)
    beats = {(a, b): chance_of_lower(worst[b], worst[a], paired=False) for a, b in product(order, order) if a != b}
    rows, chances = [], []
    for method in order:
        others = ([[run.figures[name].estimate.value for run in runs[method]]] for name in ("clean", "reactive"))
        estimates = map(estimate_entry, (*map(interquartile_mean, others), means[method]))
        rows.append(entries(method, str(len(runs[method])), *estimates))
        chances.append(entries(method, *(estimate_entry(beats.get((method, other), Estimate())) for other in order)))
    if rows:
        header = ["Method", "Runs", "Clean", "Worst without the simulator", "Worst with it"]
        yield Table(f"Methods: {threat}", header, rows, ["Each figure is the interquartile mean over the runs."])
    if beats:
        note = "The chance that a run of the row's method keeps a higher worst return than one of the column's."
        yield Table(f"Chances: {threat}", ["Method", *order], chances, [note])
    claims = [pair for sides in board.config.orderings for pair in product(*sides) if pair in beats]
    if claims:
        rows = [entries(*pair, estimate_entry(beats[pair]), _verdict(beats[pair])) for pair in claims]
        header = ["Method", "Said to beat", "Chance", "Verdict"]
        yield Table(f"Published orderings: {threat}", header, rows, text_columns=(0, 1, 3))


def _verdict(chance: Estimate) -> str:
    return "Holds" if chance.low > 0.5 else "Does not hold" if chance.high < 0.5 else "Cannot tell"


def _robots(records: Sequence[Record]) -> Table:
    def cell(record: Record | None) -> Entry:
        if record is None:
            return Entry("")
        figure = record.figures.get("breaking") or record.figures["per_hour"]
        by = joined("by" * bool(figure.returns), figure.by.partition("(")[0])
        return estimate_entry(figure.estimate, by) if figure.by else Entry(f"over {figure.eps:g}")

    named = {record.name: record for record in records}
    robots = dict.fromkeys(map(_policy, records))
    rows = [entries(robot, *(cell(named.get(f"{robot}/{measure}")) for measure in _ROBOTS)) for robot in robots]
    return Table("Robots", ["Controller", *_ROBOTS.values()], rows)
