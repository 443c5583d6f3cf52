"""Victims are pooled within a group, and never across groups."""

import json

import pandas as pd
import pytest
from scipy import stats

import toys
from cells import record, run_of
from feint.results.groups import families_of
from feint.results.render.sections import sections_of
from feint.suite.schema.files import build_suite, suite_text

GROUPS, RANKINGS = "Groups side by side", "Over seeds and environments"


def victim(name, left, group="", env="Env-v0", **attacked):
    """Its clean return is 100, `pgd` leaves `left`, and `random` 90."""
    common = {"group": group, "env": env}
    return [
        record("none", [99, 101], name, **common),
        record("pgd", [left - 1, left + 1], name, **common | attacked),
        record("random", [89, 91], name, **common | {key: attacked[key] for key in attacked.keys() - {"status"}}),
    ]


def blocks(path, *victims, **suite):
    rows = run_of(path, *(cell for cells in victims for cell in cells), **suite).rows()
    return {section.title: section.blocks for section in sections_of(rows)}


def lines(table):
    return {name.text: list(map(str, entries)) for name, *entries in table.rows}


def test_each_group_has_its_own_mean_interval_and_ranking(tmp_path):
    weak = [victim(f"w{left}", left, "weak") for left in (10, 20, 30)]
    strong = [victim(f"s{left}", left, "strong") for left in (94, 96)]
    found = blocks(tmp_path, *weak, *strong, victim("loose", 50))
    (table,) = found[GROUPS]
    low, high = stats.ttest_1samp([10, 20, 30], 0).confidence_interval()
    assert table.header[1:] == ["weak, 3 victims", "strong, 2 victims"]
    assert lines(table)["pgd"][0] == f"20.0 [{low:.3g}, {high:.1f}]" and lines(table)["pgd"][1].startswith("95.0 ")
    assert [text.split()[0] for text in lines(table)["worst case"]] == ["20.0", "90.0"]
    first = {block.title.split(",")[0]: block.rows[0] for block in found[RANKINGS][::2]}
    assert {group: (row[0].text, row[1].text) for group, row in first.items()} == {
        "weak": ("1. pgd", "0.2"),
        "strong": ("1. random", "0.9"),
    }


def test_ungrouped_victims_are_compared_only_if_each_has_its_own_environment(tmp_path):
    assert not {GROUPS, RANKINGS} & blocks(tmp_path / "same", victim("a", 10), victim("b", 90)).keys()
    apart = blocks(tmp_path / "apart", victim("a", 10), victim("b", 30, env="Other-v0"))
    assert GROUPS not in apart and lines(apart[RANKINGS][0])["1. pgd"][0] == "0.2"


@pytest.mark.parametrize("other", [{"eps_unit": "normalized"}, {"eps": 0.2}, {"access": "query"}])
def test_a_group_is_not_pooled_across_threats(tmp_path, other):
    found = blocks(tmp_path, victim("a", 10, "g"), victim("b", 90, "g", **other))
    assert [lines(table)["pgd"] for table in found[GROUPS]] == [["10.0"], ["90.0"]] and RANKINGS not in found


def test_a_victim_under_two_sets_of_substitutes_is_not_two_seeds(tmp_path):
    first, second = (victim("a", left, "g", access="black_box", substitutes=s) for s, left in (("s", 10), ("t", 30)))
    found = blocks(tmp_path, first, second[1:])
    assert [lines(table)["pgd"] for table in found[GROUPS]] == [["10.0"], ["30.0"]] and RANKINGS not in found


def test_a_failed_attack_is_counted_and_does_not_flatter_its_group(tmp_path):
    (table,) = blocks(tmp_path, victim("a", 10, "g"), victim("b", 10, "g", status="failed"))[GROUPS]
    assert lines(table)["pgd"] == lines(table)["worst case"] == ["10.0 only 1 of 2"]


def test_victims_that_a_suite_trained_alike_are_a_family(tmp_path):
    train = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 1000}
    victims = {
        "x": {"train": train | {"env": ["CartPole-v1", "Acrobot-v1"], "algorithm": ["ppo", "dqn"], "seed": [0, 1]}},
        "longer": {"train": train | {"steps": 2000}},
        "named": {"train": train | {"seed": [2, 3]}, "group": "mine"},
        "a": {"train": train | {"lr": 0.1, "seed": 0}},
        "b": {"train": train | {"lr": 0.1, "seed": 1}},
        "loaded": "policy.zip",
    }
    suite = build_suite({"name": "s", "victims": victims, "threats": {"norm": "l2", "eps": 1}}, {}, tmp_path)
    text = suite_text(suite)
    expected = {name: f"x-{name.split('-')[2]}" for name in suite.victims if name.startswith("x-")}
    assert len(expected) == 8 and families_of(text) == expected | {"a": "a, b", "b": "a, b"}

    cells = [cell for name in ("x-cartpole-ppo-0", "x-cartpole-ppo-1", "longer") for cell in victim(name, 10)]
    folder = run_of(tmp_path / "run", *cells)
    folder.save("s", text, cells)
    (groups,) = (section for section in sections_of(folder.rows()) if section.title == GROUPS)
    assert groups.blocks[0].header[1:] == ["x-ppo, 2 victims"]


@pytest.mark.usefixtures("no_figures")
def test_a_suites_group_reaches_the_files_and_changes_no_step(tmp_path):
    cards = [str(toys.write_balancer_card(tmp_path / name, (0.1, 0.5, at, 2))) for name, at in (("a", 9), ("b", 5))]
    suite = {"threats": {"norm": "linf", "eps": 1}, "attacks": "fgsm", "episodes": 2, "max_steps": 20}
    saved = []
    for group in (None, "=<b>"):
        victims = {name: {"load": card, "group": group} for name, card in zip("ab", cards, strict=True)}
        job, outcomes = toys.run_inline(suite | {"victims": victims}, tmp_path / "run")
        job.save(outcomes)
        cells = json.loads((tmp_path / "run" / "cells.json").read_text())["cells"]
        saved.append((job.folder.render(), cells, sorted(job.store.keys("evaluate"))))
    (plain, plain_cells, plain_keys), (grouped, cells, keys) = saved
    assert [cell.pop("group") for cell in (*plain_cells, *cells)] == [""] * 4 + ["=<b>"] * 4
    assert (cells, keys) == (plain_cells, plain_keys)
    pd.testing.assert_frame_equal(grouped.drop(columns="group"), plain)
    assert set(pd.read_csv(tmp_path / "run" / "results.csv")["group"]) == {"'=<b>"}
    assert "=&lt;b&gt;, 2 victims" in (tmp_path / "run" / "report.html").read_text()
    assert r"=\<b\>, 2 victims" in (job.folder.export("markdown") / "report.md").read_text()
