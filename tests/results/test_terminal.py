"""A run's tables in the terminal."""

import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from cells import record
from feint.results.render.terminal import print_run
from feint.results.tables import rows_of


def printed(tmp_path, cells, width=80):
    console = Console(file=io.StringIO(), width=width, highlight=False)
    print_run(rows_of(cells), console)
    return console.file.getvalue().partition("\nVerdict\n")[0]


def test_victims_stand_side_by_side_with_what_sets_them_apart(tmp_path):
    other = {"env": "Other-v0"}
    cells = [
        record("none", [9, 9], "ppo"),
        record("pgd", [1, 1], "ppo"),
        record("none", [7, 7], "[/sac]", **other),
        record("pgd", [], "[/sac]", status="failed", reason="it broke", **other),
    ]
    text = printed(tmp_path, cells)
    lines = [line.split() for line in text.splitlines()]
    assert ["ppo", "[/sac]"] in lines and ["Attack", "Env-v0", "Other-v0"] in lines
    assert ["clean", "return", "9", "[9,", "9]", "7", "[7,", "7]"] in lines
    assert ["pgd,", "ε=0.1", "1", "[1,", "1]", "failed"] in lines
    assert "! [/sac]: pgd at 0.1: failed: it broke" in text


@pytest.mark.parametrize("width", [50, 80, 160])
def test_one_victim_at_many_budgets_has_every_figure_whole_within_the_width(tmp_path, width):
    means = {(attack, eps): 10_000 + 100 * eps + at for at, attack in enumerate(("pgd", "cw")) for eps in range(1, 13)}
    cells = [record(attack, [mean, mean], eps=eps) for (attack, eps), mean in means.items()]
    text = printed(tmp_path, [record("none", [9, 9]), *cells], width)
    assert sorted(map(int, re.findall(r"(?<= )1\d{4}(?=\s)", text))) == sorted(means.values())
    assert max(cell_len(line) for line in text.splitlines() if line.startswith("─")) <= width


@pytest.mark.parametrize("width", [50, 80, 160])
@pytest.mark.parametrize(("victims", "attacks"), [(2, 9), (20, 2), (7, 7)])
@pytest.mark.parametrize("name", ["v", "名前" * 4, "a_very_long_name" * 4])
def test_every_figure_is_printed_once_and_whole_within_the_width(tmp_path, width, victims, attacks, name):
    means = {(victim, attack): 10_000 + 100 * victim + attack for victim in range(victims) for attack in range(attacks)}
    cells = [
        record(f"attack{attack}" if attack else "none", [mean, mean], f"{name}{victim}")
        for (victim, attack), mean in means.items()
    ]
    text = printed(tmp_path, cells, width)
    assert sorted(map(int, re.findall(r"(?<= )1\d{4}(?=\s)", text))) == sorted(means.values())
    assert all(f"[{mean}, {mean}]" in text for mean in means.values()) and "…" not in text
    assert max(cell_len(line) for line in text.splitlines() if line.startswith("─")) <= width
    if (victims, width, name) == (20, 80, "v"):
        assert text.count("clean return") == 1
