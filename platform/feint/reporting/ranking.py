"""Victims that faced the same threat in the same environment, ranked by what `auto` leaves them."""

from collections.abc import Iterator, Sequence

from feint.reporting.blocks import Entry, Table
from feint.reporting.formatting import budget, interval, number, victim_label
from feint.reporting.panels import Case, Panel
from feint.reporting.rows import Row

_AGREEMENT = 0.1
"""The share by which a clean return may differ from the published one."""
_HEADER = ["Rank", "Victim", "Clean", "Worst without the simulator", "Worst", "Published clean", "Published worst"]


def ranking_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    contests: dict[str, list[tuple[Case, Row]]] = {}
    for case in (case for panel in panels if not panel.follows_policy for case in panel.cases):
        for row in (row for row in case.ran if row.attack == "auto"):
            title = f"{row.env}: {case.panel.threat}, ε = {budget(row)} in {case.panel.unit}, under {row.label}"
            contests.setdefault(title, []).append((case, row))
    return (_table(title, entrants) for title, entrants in contests.items() if len(entrants) > 1)


def ranks(rows: Sequence[Row]) -> list[int]:
    """One more than the number of victims that do clearly better."""
    return [1 + sum(row.is_clearly_worse_than(other) for other in rows) for row in rows]


def _table(title: str, entrants: list[tuple[Case, Row]]) -> Table:
    entrants.sort(key=lambda entrant: -entrant[1].metric.merit(entrant[1].mean))
    places = ranks([row for _, row in entrants])
    rows = []
    for place, (case, row) in zip(places, entrants, strict=True):
        reactive = row.metric.mean(row.no_simulator_episodes or row.episodes)
        rows.append(
            [
                Entry(f"={place}" if places.count(place) > 1 else str(place)),
                Entry(victim_label(row)),
                Entry(number(case.clean.mean)),
                Entry(number(reactive), f"by {row.no_simulator_chosen}"),
                Entry(number(row.mean), f"{interval(*row.interval)} by {row.chosen}"),
                *_published(case.clean, row),
            ]
        )
    notes = ["A victim's rank is one more than the number whose intervals lie wholly above its own. = marks a tie."]
    if any(row[5].detail for row in rows):
        notes.append(
            f"* The clean figure is over {_AGREEMENT:.0%} from the published one, so the worst cannot be compared."
        )
    table = Table(title, _HEADER, rows, notes, (0, 1))
    return table.with_columns([index for index in range(len(_HEADER)) if any(row[index].text for row in rows)])


def _published(clean: Row, attacked: Row) -> tuple[Entry, Entry]:
    before, after = (row.published.get(row.mean_column) for row in (clean, attacked))
    if before is None:
        return Entry(""), Entry("")
    if abs(clean.mean - before.value) > _AGREEMENT * abs(before.value):
        return Entry(number(before.value), "*"), Entry("")
    return Entry(number(before.value)), Entry(number(after.value) if after else "")
