"""`feint compare` and `feint gate`."""

import json
from xml.etree import ElementTree

import pytest
from scipy import stats
from typer.testing import CliRunner

from cells import record, run_of
from feint.base.errors import InputError
from feint.cli import app
from feint.results.attempts import MARK
from feint.results.verdicts.comparison import paired_difference

CLEAN = [100, 300, 500, 700, 900, 200, 400, 600] * 12


def run(tmp_path, name, loss, *more, victim="v", **changes):
    attacked = record("offset", [value - loss - index % 2 for index, value in enumerate(CLEAN)], victim, **changes)
    settings = {key: changes[key] for key in changes.keys() & {"settings"}}
    return run_of(tmp_path / name, record("none", CLEAN, victim, **settings), attacked, *more).path


def feint(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})
    return result.exit_code, result.stdout


def test_pairing_shows_a_difference_that_the_intervals_of_the_means_hide(tmp_path):
    code, text = feint("compare", run(tmp_path, "a", 50), run(tmp_path, "b", 53, victim="renamed"))
    assert code == 0 and text.count("-3 [-3, -3]") == 2 and text.count("B is lower") == 2


def test_the_paired_interval_is_close_to_students(tmp_path):
    noise = stats.norm.rvs(2, 1, 200, random_state=0)
    first, second = (
        run_of(tmp_path / name, record("none", list(x))).rows()[0] for name, x in (("a", 9 * noise), ("b", 10 * noise))
    )
    expected = stats.ttest_rel(10 * noise, 9 * noise).confidence_interval()
    assert paired_difference(first, second) == pytest.approx((noise.mean(), *expected), abs=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eps": 0.2}, "threats differ"),
        ({"norm": "linf"}, "threats differ"),
        ({"eps_unit": "normalized"}, "threats differ"),
        ({"surface": "features=1"}, "threats differ"),
        ({"settings": {"action_mode": "sample"}}, "action_mode"),
        ({"settings": {"max_steps": 9}}, "max_steps"),
    ],
)
def test_unlike_runs_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        feint("compare", run(tmp_path, "a", 5), run(tmp_path, "b", 5, **changes))


def test_runs_on_other_seeds_are_refused(tmp_path):
    shorter = run_of(tmp_path / "b", record("none", [1, 2]), record("offset", [1, 2])).path
    with pytest.raises(InputError, match="different seeds"):
        feint("compare", run(tmp_path, "a", 5), shorter)


@pytest.mark.parametrize(
    ("bar", "code"), [("--min-return=350", 0), ("--min-return=400", 1), ("--max-drop=50.7", 0), ("--max-drop=50.5", 1)]
)
def test_a_gate_holds_the_worst_attack_to_its_bar(tmp_path, bar, code):
    """The mean is 412 ± 50, and the drop 50.5 ± 0.1."""
    assert feint("gate", run(tmp_path, "a", 50, record("random", CLEAN)), bar)[0] == code


def test_a_gate_fails_for_a_policy_that_is_worse_than_its_baseline(tmp_path):
    before, after = run(tmp_path, "a", 50), run(tmp_path, "b", 60, victim="new")
    gates = [(before, after), (after, before), (after, before, "--tolerance", 10), (before, before)]
    assert [feint("gate", now, "--baseline", *rest)[0] for now, *rest in gates] == [0, 1, 0, 0]


def test_what_is_missing_or_failed_never_passes(tmp_path):
    whole = run(tmp_path, "whole", 5, record("cw", CLEAN))
    failed = run(tmp_path, "failed", 5, record("cw", [], status="failed", reason="it broke"))
    inapplicable = run(tmp_path, "inapplicable", 5, episodes=[], status="not_applicable", reason="no gradients")
    empty, only_clean = run(tmp_path, "empty", 5, episodes=[]), run_of(tmp_path / "clean", record("none", CLEAN)).path
    for folder, text in (
        (failed, "it broke"),
        (inapplicable, "no gradients"),
        (empty, "no return"),
        (only_clean, "an attack ran"),
    ):
        code, said = feint("gate", folder, "--min-return=-1e9")
        assert code == 1 and text in said
    for folder, text in ((run(tmp_path, "fewer", 0), "cw ran only"), (run(tmp_path, "other", 0, eps=0.01), "missing")):
        code, said = feint("gate", folder, "--baseline", whole)
        assert code == 1 and text in said


@pytest.mark.parametrize("mark", [MARK, ".unfinished"])
def test_tables_left_by_an_earlier_run_do_not_pass_for_an_interrupted_one(tmp_path, mark):
    """The second mark is a release's."""
    run_of(tmp_path, record("none", CLEAN), record("offset", CLEAN))
    (tmp_path / mark).touch()
    code, said = feint("gate", tmp_path, "--min-return=0")
    assert code == 1 and "interrupted" in said and json.loads((tmp_path / "cells.json").read_text())["cells"]


def test_junit_holds_each_check_as_text(tmp_path):
    name, file = '<a b="c">&', tmp_path / "ci" / "gate.xml"
    broken = record("cw", [], name, status="failed", reason="\x1b[31m</failure>")
    feint("gate", run(tmp_path, "a", 50, broken, victim=name), "--min-return=0", "--junit", file)
    (suite,) = ElementTree.parse(file).getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert [(case.get("name").startswith(name), case[0].tag) for case in suite] == [
        (True, "failure"),
        (True, "system-out"),
        (True, "system-out"),
    ]


@pytest.mark.parametrize(("flags", "message"), [([], "needs a bar"), (["--min-return=nan"], "finite")])
def test_a_gate_without_a_bar_is_refused(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        feint("gate", run(tmp_path, "a", 5), *flags)
