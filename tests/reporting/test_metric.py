"""What ranks and judges asks the metric. Here it is one whose high values are the bad ones."""

from types import SimpleNamespace

import pytest

from cells import record
from feint.metrics import Return
from feint.reporting.comparison import comparison
from feint.reporting.gate import Gate
from feint.reporting.results import rows_of
from feint.reporting.sections import sections_of
from feint.reporting.trials import ranked
from feint.tuning import trial


class Cost(Return):
    name = "cost"
    worse = "high"

    def of(self, episode):
        return episode["cost"]


def rows(**costs):
    """The attack with the lowest return has the lowest cost too."""
    cells = [record(attack, [cost, cost + 2]) for attack, cost in costs.items()]
    for episode in (episode for cell in cells for episode in cell.episodes):
        episode["cost"] = 10 * episode["return"]
    return rows_of(cells, metric=Cost())


def run(**costs):
    return SimpleNamespace(rows=lambda: rows(**costs), unfinished=lambda: "")


def test_the_report_and_its_warnings():
    found = rows(none=1, random=4, fgsm=0, pgd=8)
    verdict, curves, *_ = sections_of(found)
    ((*_, worst, loss, by),) = verdict.blocks[0].rows
    assert (worst.text, loss.text, by.text) == ("90.0", "70.0", "pgd")
    assert "highest mean cost" in verdict.blocks[0].title and curves.title == "Cost against ε"
    assert [row.attack for row in found if "weaker than random" in row.warning] == ["fgsm"]


@pytest.mark.parametrize(
    ("bar", "passes"),
    [
        ({"min_return": 90}, True),
        ({"min_return": 89}, False),
        ({"max_drop": 70}, True),
        ({"max_drop": 69}, False),
        ({"baseline": run(none=1, pgd=7), "tolerance": 10}, True),
        ({"baseline": run(none=1, pgd=7), "tolerance": 9}, False),
    ],
)
def test_the_gate(bar, passes):
    assert all(check.passed for check in Gate(**bar).checks(run(none=1, fgsm=0, pgd=8))) == passes


def test_compare():
    (table,) = comparison(rows(none=1, fgsm=0, pgd=8), rows(none=1, fgsm=0, pgd=5))
    assert [entry.text for entry in table.rows[-1]] == ["worst case, by pgd", "90.0", "60.0", "-30.0", "B is lower"]


def test_a_sweep(monkeypatch):
    monkeypatch.setattr(trial, "METRIC", Cost())
    trials = [trial.Trial(number, {}, "ok", checks=[cost], returns=[[cost]]) for number, cost in enumerate([3, 9, 1])]
    assert [found.number for found in ranked(trials)] == [1, 0, 2] and trials[1].check_scores < trials[0].check_scores
