"""The counterexamples of a run: the worst episodes that any of its steps played, and the shrunk ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from feint.base.digests import digest
from feint.metrics import RETURN, SUCCESS
from feint.results.formatting import budget, joined, limits, number
from feint.results.records import Counterexample
from feint.results.rows import Row
from feint.results.tables import parameter_columns, parameters_of
from feint.suite.steps.shrink import Failure

_SHOWN = 3
"""For each victim and threat."""
_COLUMNS = [
    *("counterexample", "cell", "victim", "defense", "threat", "eps", "attack", "source"),
    *("seed", "return", "length", "ended", "won", "metric_value", "shrunk", "in_words"),
]


class Numbered(NamedTuple):
    number: int
    row: Row
    found: Counterexample

    @property
    def outcome(self) -> str:
        episode, metric = self.found.episode, self.row.metric
        figures = [
            f"{each.name} {number(each.of(episode))}" for each in dict.fromkeys([metric, *metric.others, RETURN])
        ]
        failed = metric != SUCCESS and episode.get("won") is False
        return joined(*figures, "a failure" if failed else "", by=", ")

    @property
    def digest(self) -> str:
        return digest([self.row.cell, self.found])

    def __str__(self) -> str:
        found = self.found
        where = f"{found.attack} at {budget(self.row)}, on the {found.source} seed {found.seed}"
        outcome = f"{self.outcome} after {found.episode['length']} steps"
        cause = f"{outcome}, with {found.in_words}," if found.in_words else f"{outcome},"
        return f"counterexample {self.number}: {cause} {'shrunk from' if found.is_shrunk else 'under'} {where}"


class Exhibit(NamedTuple):
    """What playing a counterexample again has shown."""

    digest: str
    step_seconds: float | None = None
    in_own_runtime: str = ""
    film_begins: float = 0
    """Seconds into the episode."""
    film: Path | None = None


def numbered(rows: Sequence[Row]) -> list[Numbered]:
    """Those that are worse than the clean mean, by the metric, the return or success. An episode that several cells
    have seen is listed for the one with the smallest ε. The shrunk ones come first, and then the worst."""
    harmful: dict[tuple, tuple[Row, Counterexample]] = {}
    for row in sorted(rows, key=lambda row: row.eps):
        if row.is_clean or row.follows_policy or not row.clean_episodes:
            continue
        worse = row.metric.harmful([found.episode for found in row.counterexamples], row.clean_episodes)
        for found in (found for found in row.counterexamples if found.episode in worse):
            key = (row.threat_key._replace(metric=None), found.attack, found.seed, found.episode["return"])
            if key not in harmful or found.is_shrunk:
                harmful[key] = row, found
    worst_first = sorted(harmful.values(), key=lambda pair: rows[0].metric.severity([pair[1].episode]))
    ordered = sorted(worst_first, key=lambda pair: not pair[1].is_shrunk)
    return [Numbered(place, row, found) for place, (row, found) in enumerate(ordered, 1)]


def smallest(rows: Sequence[Row]) -> Numbered | None:
    """Of those that are failures, and not just a little worse than usual: a shrunk one, or else one at the least ε."""
    real = (
        each for each in numbered(rows) if Failure(each.row.metric, each.row.clean_episodes, each.found.episode).is_real
    )
    return min(real, key=lambda each: (0, 0) if each.found.is_shrunk else (1, each.row.eps), default=None)


def most_telling(found: Sequence[Numbered], rows: Sequence[Row], count: int = _SHOWN) -> list[Numbered]:
    """Of these rows: the first that was shrunk, the worst by each measure, and then the next worst."""
    own = {id(each.found.episode): each for each in found if each.row in rows}
    worst = rows[0].metric.worst_episodes([each.found.episode for each in own.values()], count)
    shrunk = [key for key, each in own.items() if each.found.is_shrunk][:1]
    return [own[key] for key in dict.fromkeys([*shrunk, *map(id, worst)])]


def counterexamples_frame(found: Sequence[Numbered]) -> pd.DataFrame:
    rows = [
        each.episode
        | {"counterexample": place, "cell": row.cell, "victim": row.victim, "defense": row.defense, "eps": row.eps}
        | {"threat": limits(row), "attack": each.attack, "source": each.source, "metric_value": each.value}
        | {"shrunk": each.is_shrunk}
        | parameters_of(each.episode)
        for place, row, each in found
    ]
    return pd.DataFrame(rows, columns=[*_COLUMNS, *parameter_columns(each.found.episode for each in found)])
