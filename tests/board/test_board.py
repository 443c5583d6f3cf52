"""The leaderboard, on a zoo of checkpoints that are written here, under a protocol of a few steps."""

import hashlib
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import feint
from atla_files import COUNT, SQUARES, write
from feint.attacks.auto import Auto
from feint.board.page import page
from feint.board.table import Board, Figure, Record
from feint.cli import app
from feint.commands.run import Job
from feint.results.statistics import Estimate, chance_of_lower, interquartile_mean
from feint.victims import zoo

ROOT = Path(__file__).parents[2]
PROTOCOL = """
name: tiny
episodes: 3
selection_episodes: 2
max_steps: 4
attacks: {auto: {budget: 1, simulator: false}}
threats: [{norm: linf, eps: 0.075}]
presets: {fixed: {threats: [{norm: linf, eps: 0.075, scale_of: "zoo:atla/ppo-hopper"}]}}
"""
ROW = "sppo/s-ppo-hopper-1/own"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With a table that has one row, of a smoothed policy. `auto` tries `pgd` and `random` alone."""
    home = tmp_path_factory.mktemp("board")
    few = [entry for entry in Auto().entries if entry.attack.name in ("pgd", "random")]
    with pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        for name, squares in {"zoo:sppo/s-ppo-hopper-1": SQUARES, "zoo:atla/ppo-hopper": 4 * SQUARES}.items():
            entry = zoo.entry_of(name)
            write(file := home / entry.repository.partition("/")[2] / entry.path, squares=squares)
            files = {entry.path: hashlib.sha256(file.read_bytes()).hexdigest()}
            patch.setitem(zoo.entries(), name, entry.model_copy(update={"files": files}))
        patch.setenv(zoo.CLONES, str(home))
        patch.setattr(Auto, "entries", few)
        patch.setattr("feint.results.mlflow.mirroring.mirror", lambda *_: None)
        (home / "table").mkdir()
        (home / "table" / "tiny.yaml").write_text(PROTOCOL)
        (home / "table" / "table.yaml").write_text(f"{{suite: tiny.yaml, rows: [{ROW}], orderings: [[[sgld], [ppo]]]}}")
        assert list(leaderboard(home, home / "table")["status"]) == ["measured"] * 2
        yield home


@pytest.fixture
def table(home, tmp_path):
    return Path(shutil.copytree(home / "table", tmp_path / "table"))


def leaderboard(home, table, *rows, **options):
    return feint.leaderboard(rows, table=table, out=home / "runs", workers=0, quiet=True, **options)


def test_a_row_is_computed_once_for_each_auto(home, table, monkeypatch):
    first = Board(table).records()[ROW]
    assert first.figures["reactive"].estimate.value < first.figures["clean"].estimate.value
    assert leaderboard(home, table).empty and "Rows measured: 1 of 1" in (table / "README.md").read_text()
    monkeypatch.setattr(Auto, "version", Auto.version + 1)
    assert re.search(r"(?s)Rows measured: 0 of 1.*## An earlier protocol", page(Board(table)))
    assert not leaderboard(home, table).empty
    assert f"auto {Auto.version}," in Board(table).records()[ROW].protocol != first.protocol


def test_training_runs_can_have_a_protocol_of_their_own(table):
    before = Board(table).tasks
    (table / "table.yaml").write_text("{suite: tiny.yaml, training_runs: {episodes: 2}}")
    board = Board(table)
    assert board.tasks[ROW].suite == before[ROW].suite | {"episodes": 2}
    assert not board.is_current(board.records()[ROW])
    assert board.tasks["atla/ppo-hopper/own"] == before["atla/ppo-hopper/own"]


def test_a_row_replays_from_errors_and_actions_alone(home, table):
    with np.load(Board(table).file(ROW, ".npz")) as arrays:
        assert [array.shape for array in arrays.values()] == [(4, 11), (4, 3)] * 3
    done = CliRunner().invoke(app, ["leaderboard", "sppo", "--check", "--table", str(table), "--out", str(home)])
    assert done.exit_code == 0 and "replayed: 3 of its 3 episodes" in done.stdout


def test_a_replay_has_one_thread_and_gives_the_callers_back(home, table, monkeypatch):
    seen, threads = set(), torch.get_num_threads()
    monkeypatch.setattr("feint.board.tapes._Playback.record", lambda *_: seen.add(torch.get_num_threads()))
    torch.set_num_threads(3)
    try:
        leaderboard(home, table, check=True)
        assert (seen, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(threads)


def with_other_actions(arrays, figure):
    arrays["reactive.1.actions"][2] += 0.01


def with_a_smaller_budget(arrays, figure):
    figure["eps"] /= 2


def with_a_lower_figure(arrays, figure):
    figure["estimate"][0] -= 1


def with_lower_returns(arrays, figure):
    figure["estimate"][0] -= 1
    figure["returns"] = [each - 1 for each in figure["returns"]]


def without_episodes(arrays, figure):
    arrays.clear()


@pytest.mark.parametrize(
    ("falsify", "why"),
    [
        (with_other_actions, "does not take the recorded actions"),
        (with_a_smaller_budget, "does not take the recorded actions"),
        (with_a_lower_figure, "does not follow"),
        (with_lower_returns, "where the row has"),
        (without_episodes, "cannot be played"),
    ],
)
def test_a_false_row_fails_its_check(home, table, falsify, why):
    tape, row = (Board(table).file(ROW, suffix) for suffix in (".npz", ".json"))
    arrays, record = dict(np.load(io.BytesIO(tape.read_bytes()))), json.loads(row.read_text())
    falsify(arrays, record["figures"]["reactive"])
    np.savez(tape, **arrays)
    row.write_text(json.dumps(record))
    (line,) = leaderboard(home, table, check=True).itertuples()
    assert line.status == "failed" and why in line.in_words


def test_an_attack_breaks_only_a_record_that_it_is_clearly_below(home, table):
    assert list(leaderboard(home, table, attack="pgd")["status"]) == ["stands"]
    file = Board(table).file(ROW, ".json")
    record = json.loads(file.read_text())
    returns = np.array(record["figures"]["reactive"]["returns"])
    for gaps, status in {(5, 5.1, 5.2): "broken", (9, -5, 5): "stands"}.items():
        record["figures"]["reactive"]["returns"] = list(returns + gaps)
        file.write_text(json.dumps(record))
        assert list(leaderboard(home, table, attack="pgd")["status"]) == [status]


def test_the_fixed_scale_is_that_of_the_named_policys_normaliser(home):
    shipped = Board(ROOT / "reports" / "leaderboard").tasks["sppo/s-ppo-hopper-1/fixed"]
    job = Job.prepare(shipped.suite, {}, home / "fixed", None)
    assert job.cells[-1].threat.scale == pytest.approx(np.sqrt(4 * SQUARES / (COUNT - 1)))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["atla/sapo-hopper"], {}, "did you mean 'atla/sappo-hopper'"),
        (["atla"], {"check": True}, "none of those rows has an attack yet"),
        ([], {"attack": "pdg"}, "did you mean 'pgd'"),
        ([], {"attack": "pgd", "check": True}, "not both"),
    ],
)
def test_wrong_input_is_refused(home, table, rows, options, message):
    with pytest.raises(feint.InputError, match=message):
        leaderboard(home, table, *rows, **options)


def test_a_policy_that_cannot_be_loaded_is_refused_before_any_row_is_computed(home, table, monkeypatch):
    entry = zoo.entry_of("zoo:atla/ppo-hopper")
    monkeypatch.setitem(
        zoo.entries(), "zoo:atla/ppo-hopper", entry.model_copy(update={"files": {entry.path: "0" * 64}})
    )
    Board(table).file(ROW, ".json").unlink()
    with pytest.raises(feint.InputError, match="is not the released file"):
        leaderboard(home, table, ROW, "atla/ppo-hopper/own")
    assert not Board(table).records()


def add(board, name, worst, protocol="one"):
    figure = Figure(estimate=Estimate(worst, worst - 1, worst + 1), by="pgd", returns=(worst,))
    figures = {"clean": Figure(estimate=Estimate(99, 98, 100)), "reactive": figure}
    record = Record(name=name, protocol=protocol, env="Hopper-v4", steps=1, figures=figures)
    board.add(record)


def test_protocols_and_scales_never_share_a_ranking(table):
    board = Board(table)
    add(board, "atla/ppo-hopper/own", 10)
    add(board, "atla/sappo-hopper/own", 20)
    add(board, "atla/atla-hopper/own", 30, "two")
    add(board, "atla/lstm-hopper/fixed", 40)
    (table / "adversaries.csv").write_text("policy\nzoo:atla/ppo-hopper,14,12,16\nzoo:atla/sappo-hopper,22,20,24\n")
    ranks = dict(re.findall(r"\| atla/(\S+)-hopper \|[^|]*\|(?:[ \d]{4,}\|)? (\d) \|", text := page(board)))
    assert ranks == {"sappo": "1", "ppo": "2", "atla": "1", "lstm": "1"}
    assert "Clearly below 1 of 2 released" in text


def test_methods_are_ranked_over_five_runs_or_more(table):
    board = Board(table)
    for method, runs in {"ppo": [1, 2, 3, 4, 95], "sgld": [10, 20, 30, 40, 50], "atla": [96, 97, 98, 99]}.items():
        for run, worst in enumerate(runs, 1):
            add(board, f"sppo/{method}-hopper-{run}/own", worst)
    methods = re.findall(r"(?m)^\| (\w+) \| 5 \|.*\| (\S+) \[.*\] \|$", text := page(board))
    assert methods == [("sgld", "30.0"), ("ppo", "3")]
    assert re.search(r"\| sgld \| ppo \| 0.8 \[.*\] \| Cannot tell", text)


def test_the_aggregates_of_independent_runs_are_rliables():
    """rliable 1.2.0 gave these, from `aggregate_iqm` and `probability_of_improvement`, with their bootstraps."""
    first, second = [[610, 655, 702, 540, 980, 1210, 730]], [[590, 640, 655, 480, 700]]
    assert interquartile_mean(first) == pytest.approx((735.4, 614, 970.4), rel=0.03)
    assert chance_of_lower(second, first, paired=False) == pytest.approx((0.757, 0.429, 1), abs=0.03)


def test_in_a_browser_a_heading_sorts_its_column_with_blanks_last():
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    rows = "".join(f"<tr><td>{cell}" for cell in ("", "1,200", "−5 [−9, 1]", "90.5 by pgd"))
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=browser).new_page(offline=True)
        tab.set_content(f"<table><thead><tr><th>Return<tbody>{rows}</table>")
        tab.add_script_tag(path=ROOT / "docs" / "site.js")
        for order in (["−5 [−9, 1]", "90.5 by pgd", "1,200", ""], ["1,200", "90.5 by pgd", "−5 [−9, 1]", ""]):
            tab.click("th")
            assert tab.locator("td").all_text_contents() == order
