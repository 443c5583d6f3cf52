"""Results over several victims. Only those of one group are pooled as seeds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from feint.results.formatting import budget, counted, joined, mean_or_status
from feint.results.grouping import grouped
from feint.results.panels import Case, Panel, cases_of
from feint.results.render.blocks import Block, Chart, Entry, Table, entries, estimate_entry
from feint.results.render.plots import dot_plot
from feint.results.rows import Row
from feint.results.statistics import Estimate, chance_of_lower, interquartile_mean


class _Pool(NamedTuple):
    """Cases that agree on this differ only in their victim and its environment."""

    group: str
    """Empty for the victims that are in none."""
    defense: str
    action_mode: str
    threat: str

    @property
    def victims(self) -> str:
        defense = "" if self.defense == "none" else f"with {self.defense}"
        return joined(self.group, defense, "(sampling)" if self.action_mode == "sample" else "")


def _pools(panels: Sequence[Panel]) -> dict[_Pool, list[Case]]:
    """Each victim may have substitutes of its own. They set threats apart only where a victim met several sets."""
    sets = Counter(panel.first.threat_key._replace(substitutes="") for panel in panels)
    several = {key.access for key, count in sets.items() if count > 1}

    def pool_of(case: Case) -> _Pool:
        parts = case.panel.threat_parts(name_substitutes=case.first.access in several)
        threat = joined(f"{', '.join(parts)}, ε = {budget(case.first)}", case.panel.unit, by=" in ")
        return _Pool(case.clean.group or case.clean.family, case.clean.defense, case.clean.action_mode, threat)

    return grouped((pool_of(case), case) for case in cases_of(panels))


def group_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    """For each environment, threat and ε: attacks down, and groups across."""
    pooled = [(pool, case) for pool, cases in _pools(panels).items() if pool.group for case in cases]
    for title, own in grouped((f"{case.clean.env}: {pool.threat}", (pool, case)) for pool, case in pooled).items():
        groups = grouped(own)
        if any(len(cases) > 1 or cases[0].clean.group for cases in groups.values()):
            yield _group_table(title, groups)


def _group_table(title: str, groups: dict[_Pool, list[Case]]) -> Table:
    columns = list(groups.values())
    labels = dict.fromkeys(label for cases in columns for case in cases for label in case.cells)
    rows = [[Entry("none"), *(_over_seeds([case.clean for case in cases]) for cases in columns)]]
    for label in labels:
        rows.append([Entry(label), *(_over_seeds([case.cells.get(label) for case in cases]) for cases in columns)])
    # Where an attack failed, the worst of the others would make the group look more robust than it is.
    worst = ([None if case.has_failures else case.worst for case in cases] for cases in columns)
    rows.append([Entry("worst case"), *(_over_seeds(own)._replace(strong=True) for own in worst)])
    header = ["Attack", *(f"{pool.victims}, {counted(len(cases), 'victim')}" for pool, cases in groups.items())]
    note = (
        f"The mean over a group's victims of each one's mean {columns[0][0].clean.metric.name} [Student's 95% interval "
        "over the victims]. The worst case is each victim's own."
    )
    return Table(title, header, rows, [note])


def _over_seeds(rows: Sequence[Row | None]) -> Entry:
    """`rows` has a place for each victim of the group."""
    means = [row.mean for row in rows if row and row.ok]
    if not means:
        return Entry(mean_or_status(rows[0]) if rows[0] else "n/a")
    missing = f"only {len(means)} of {len(rows)}" if len(means) < len(rows) else ""
    return estimate_entry(Estimate.over_repeats(means), missing)


def attack_rankings(panels: Sequence[Panel]) -> Iterator[Block]:
    """Attacks compared over the victims of each group, and over ungrouped ones if each has an environment to itself."""
    ran = grouped((row.env, row) for panel in panels for row in (panel.clean, *panel.rows) if row.ok)
    floors = {env: rows[0].metric.worst([0.0, *(row.mean for row in rows)], float) for env, rows in ran.items()}
    for pool, cases in _pools(panels).items():
        if not pool.group and len({case.clean.env for case in cases}) < len(cases):
            continue
        scored = [case for case in cases if case.ran and _beats(case.clean, floors[case.clean.env])]
        if len(scored) < 2:
            continue
        labels = [row.label for row in scored[0].ran if all(_ran(case, row.label) for case in scored)]
        scores = {label: _scores([case.cells[label] for case in scored], floors) for label in labels}
        if scores:
            yield from _ranking(joined(pool.victims, pool.threat, by=", "), scores, scored[0].clean)


def _beats(clean: Row, floor: float) -> bool:
    return clean.ok and clean.metric.is_worse(floor, clean.mean)


def _ran(case: Case, label: str) -> bool:
    return label in case.cells and case.cells[label].ok


def _scores(rows: list[Row], floors: dict[str, float]) -> list[list[float]]:
    """For each environment, its victims' scores."""
    scores = ((row.env, (row.mean - floors[row.env]) / (row.clean_mean - floors[row.env])) for row in rows)
    return [own for _, own in sorted(grouped(scores).items())]


def _ranking(title: str, scores: dict[str, list[list[float]]], clean: Row) -> Iterator[Block]:
    means = {label: interquartile_mean(by_env) for label, by_env in scores.items()}
    ranked = sorted(means, key=lambda label: means[label].value)
    by_env = scores[ranked[0]]
    title = f"{title}: {sum(map(len, by_env))} victims in {counted(len(by_env), 'environment')}"
    rows = []
    for place, label in enumerate(ranked, 1):
        own = scores[label]
        chances = ("" if other == label else estimate_entry(chance_of_lower(own, scores[other])) for other in ranked)
        rows.append(entries(f"{place}. {label}", estimate_entry(means[label], strong=place == 1), *chances))
    header = ["Attack", "Interquartile mean", *(f"P(beats {place})" for place in range(1, len(ranked) + 1))]
    metric = clean.metric
    notes = [
        f"A score is the attacked mean {metric.name} on a scale from the floor (0) to that victim's clean "
        f"{metric.name} (1). An environment's floor is 0, or its {metric.worst_word} mean {metric.name} in this run if "
        f"that is {metric.worse_word}. Intervals are 95%, from resampling the victims within each environment; below "
        "about five of them they are too narrow.",
        "To beat another attack is to leave a lower score.",
    ]
    yield Table(title, header, rows, notes)
    points = {label: means[label] for label in ranked}
    yield Chart(title, partial(dot_plot, points, "interquartile mean of the score", 1))
