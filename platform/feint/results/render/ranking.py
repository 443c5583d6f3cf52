"""Victims that faced the same threat in the same environment, ranked by what `auto` leaves them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feint.metrics import Metric
from feint.results.formatting import budget, interval, joined, number
from feint.results.panels import Panel
from feint.results.render.blocks import Entry, Table
from feint.results.rows import Row
from feint.results.standings import Result, Standing, stored_rivals, task_of

_AGREEMENT = 0.1
"""The share by which a clean return may differ from the published one."""
_HEADER = [
    *("Victim", "Clean", "Rank", "Worst without the simulator", "Rank with it", "Worst with it"),
    *("Published clean", "Published worst"),
]
_RANKS = "A range of ranks is a tie: the victim's interval overlaps others, so it may hold any of them."
_DISAGREES = f"* The clean figure is over {_AGREEMENT:.0%} from the published one, so the worst cannot be compared."


def ranking_tables(panels: Sequence[Panel], only_with_rivals: bool = False) -> Iterator[Table]:
    """The zoo's stored standings join as rivals where the audit follows their protocol."""
    contests: dict[str, list[tuple[Row, Row]]] = {}
    for case in (case for panel in panels if not panel.follows_policy for case in panel.cases):
        for row in (row for row in case.ran if row.attack == "auto" and case.clean.ok):
            title = f"{task_of(row)}: {case.panel.threat}, ε = {budget(row)} in {case.panel.unit}, under {row.label}"
            contests.setdefault(title, []).append((case.clean, row))
    for title, audits in contests.items():
        own = [Standing.of(*audit) for audit in audits]
        _, first = audits[0]
        audited = {standing.policy for standing in own}
        rivals = [rival for rival in stored_rivals(first) if rival.policy not in audited]
        if rivals or (len(own) > 1 and not only_with_rivals):
            yield _with_rivals(title, own, rivals, first.metric)


def _with_rivals(title: str, own: list[Standing], rivals: list[Standing], metric: Metric) -> Table:
    marked = [rival.model_copy(update={"victim": f"{rival.victim} †"}) for rival in rivals]
    table = ranking_table(title, own + marked, metric)
    if not rivals:
        return table
    note = (
        f"† Stored with feint, from version {rivals[0].auto_version} of auto. "
        "Its figure with the simulator may rest on fewer attacks and episodes, as the manual's leaderboard says."
    )
    return replace(table, notes=[*table.notes, note])


def ranking_table(title: str, standings: Sequence[Standing], metric: Metric) -> Table:
    """In the order of the worst cases without the simulator, which every audit has."""
    standings = sorted(standings, key=lambda standing: -metric.merit(standing.reactive.mean))
    reactive = _ranked([standing.reactive for standing in standings], metric)
    planned = _ranked([standing.planned for standing in standings], metric)
    rows = [
        [Entry(standing.victim), Entry(number(standing.clean)), *without, *with_it, *_published(standing)]
        for standing, without, with_it in zip(standings, reactive, planned, strict=True)
    ]
    notes = [_RANKS, *([_DISAGREES] if any(map(_disagrees, standings)) else [])]
    table = Table(title, _HEADER, rows, notes, (0, 2, 4))
    return table.with_columns([index for index in range(len(_HEADER)) if any(row[index].text for row in rows)])


def ranks(results: Sequence[Result], metric: Metric) -> list[tuple[int, int]]:
    """Each victim's best and worst place: behind those that do clearly better, and before those clearly worse."""
    intervals = [(result.low, result.high) for result in results]
    better = [sum(metric.is_clearly_worse(own, other) for other in intervals) for own in intervals]
    worse = [sum(metric.is_clearly_worse(other, own) for other in intervals) for own in intervals]
    return [(1 + above, len(results) - below) for above, below in zip(better, worse, strict=True)]


def _ranked(results: list[Result | None], metric: Metric) -> Iterator[tuple[Entry, Entry]]:
    """For each, its rank and its figure."""
    measured = [result for result in results if result]
    places = ranks(measured, metric)
    for result in results:
        if result is None:
            yield Entry(""), Entry("")
            continue
        best, worst = places[measured.index(result)]
        detail = joined(interval(result.low, result.high), f"by {result.attack}")
        yield Entry(str(best) if best == worst else f"{best}–{worst}"), Entry(number(result.mean), detail)


def _disagrees(standing: Standing) -> bool:
    published = standing.published_clean
    return published is not None and abs(standing.clean - published) > _AGREEMENT * abs(published)


def _published(standing: Standing) -> tuple[Entry, Entry]:
    before, after = standing.published_clean, standing.published_worst
    if before is None:
        return Entry(""), Entry("")
    if _disagrees(standing):
        return Entry(number(before), "*"), Entry("")
    return Entry(number(before)), Entry("" if after is None else number(after))
