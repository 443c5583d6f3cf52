"""Victims of one task, ranked by what `auto` leaves them."""

import pytest

from cells import record
from feint.results.panels import panels_of
from feint.results.render.ranking import ranking_tables
from feint.results.tables import rows_of


def audited(victim, returns, **changes):
    return [record("none", [3000] * len(returns), victim), record("auto", returns, victim, chosen="pgd", **changes)]


def ranked(*audits):
    tables = ranking_tables(panels_of(rows_of([cell for cells in audits for cell in cells])))
    return [[entry.text for entry in row] for table in tables for row in table.rows]


def test_ranks_that_the_intervals_cannot_tell_apart_are_ties():
    rows = ranked(audited("c", [1, 2, 3]), audited("a", [90, 110, 100]), audited("b", [85, 105, 95]))
    assert [(row[0], row[2]) for row in rows] == [("a", "1–2"), ("b", "1–2"), ("c", "3")]


def test_a_victim_that_overlaps_two_which_differ_ties_with_both():
    """Each interval is about 6 to either side."""
    rows = ranked(*(audited(str(mean), [mean - 21, mean + 21] * 25) for mean in (30, 20, 10)))
    assert [row[2] for row in rows] == ["1–2", "1–3", "2–3"]


def test_those_that_met_the_simulator_have_a_second_rank():
    def planned(victim, without, with_it):
        episodes = record("pgd", [without] * 2).episodes
        return audited(victim, [with_it] * 2, simulator=True, no_simulator_episodes=episodes)

    assert ranked(planned("a", 9, 1), planned("b", 8, 2), audited("c", [7, 7])) == [
        ["a", "3000", "1", "9", "2", "1"],
        ["b", "3000", "2", "8", "1", "2"],
        ["c", "3000", "3", "7", "", ""],
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"label": "auto(effort=quick)"},
        {"eps": 0.05},
        {"access": "query"},
        {"eps_unit": "normalized"},
        {"settings": {"env": {"body": "mujoco-py"}}},
    ],
)
def test_audits_of_another_effort_threat_or_body_are_no_rivals(change):
    assert ranked(audited("a", [1, 2]), audited("b", [1, 2], **change)) == []
