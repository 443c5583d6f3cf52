"""Attacks compared over several victims: trained seeds within each environment, and environments."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from feint.reporting.blocks import Block, Chart, Entry, Table
from feint.reporting.panels import Panel, Row, between, budget, number
from feint.reporting.plots import dots
from feint.reporting.statistics import Estimate, chance_of_lower, interquartile_mean

_NOTE = (
    "A score is the attacked mean return on a scale from the floor (0) to that victim's clean return (1). An "
    "environment's floor is 0, or its lowest mean return in this run if that is lower. Intervals are 95%, from "
    "resampling the victims within each environment; below about five of them they are too narrow."
)


def _entry(estimate: Estimate, strong: bool = False) -> Entry:
    return Entry(number(estimate[0]), between(*estimate[1:]), strong)


def aggregates(panels: Sequence[Panel]) -> Iterator[Block]:
    floors: dict[str, float] = {}
    groups: dict[str, list[dict[str, Row]]] = {}
    for panel in panels:
        for row in (row for row in (panel.clean, *panel.rows) if row["status"] == "ok"):
            floors[row["env"]] = min(floors.get(row["env"], 0), row["mean_return"])
    for panel in (panel for panel in panels if not panel.follows):
        clean = panel.clean
        defense = "" if clean["defense"] == "none" else f", with {clean['defense']}"
        for column in panel.columns if clean["status"] == "ok" and clean["mean_return"] > floors[clean["env"]] else ():
            if done := {row["label"]: row for row in column if row["status"] == "ok"}:
                threat = panel.threat.replace(f" from {column[0]['substitutes']}", "")
                groups.setdefault(f"{threat}, ε = {budget(column[0])}{defense}", []).append(done)
    for title, victims in groups.items():
        labels = [label for label in victims[0] if all(label in cells for cells in victims)]
        if len(victims) > 1 and labels:
            yield from _compared(
                title, {label: _scores([cells[label] for cells in victims], floors) for label in labels}
            )


def _scores(rows: list[Row], floors: dict[str, float]) -> list[list[float]]:
    tasks = groupby(sorted(rows, key=lambda row: row["env"]), lambda row: row["env"])
    return [
        [(row["mean_return"] - floors[env]) / (row["clean_return"] - floors[env]) for row in own] for env, own in tasks
    ]


def _compared(title: str, scores: dict[str, list[list[float]]]) -> Iterator[Block]:
    means = {label: interquartile_mean(tasks) for label, tasks in scores.items()}
    ranked, tasks = sorted(means, key=lambda label: means[label][0]), next(iter(scores.values()))
    title = f"{title}: {sum(map(len, tasks))} victims in {len(tasks)} environment{'s' * (len(tasks) > 1)}"
    rows = [
        [
            Entry(f"{place}. {label}"),
            _entry(means[label], place == 1),
            *(
                Entry("") if other == label else _entry(chance_of_lower(scores[label], scores[other]))
                for other in ranked
            ),
        ]
        for place, label in enumerate(ranked, 1)
    ]
    header = ["Attack", "Interquartile mean", *(f"P(beats {place})" for place in range(1, len(ranked) + 1))]
    yield Table(title, header, rows, [_NOTE, "To beat another attack is to leave a lower score."])
    yield Chart(title, partial(dots, {label: means[label] for label in ranked}, "interquartile mean of the score", 1))
