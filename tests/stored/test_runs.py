"""The runs of a release are reported, compared, judged and replayed. Their store is not at hand."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import toys
from feint.attacks.gradient import PGD
from feint.base.errors import InputError, StepError
from feint.commands.replay import export
from feint.datasets.reader import Shard
from feint.results.folder import RunFolder
from feint.results.migration import migrated
from feint.results.sweep_folder import SweepFolder
from feint.results.tables import csv_text, episodes_csv, results_frame
from feint.results.verdicts.comparison import comparison
from feint.results.verdicts.gate import Gate

RELEASE = Path(__file__).parent / "release-f90487f"
RUNS = RELEASE / "runs"
WIDER_SINCE = ["ci_low", "ci_high", "metric_low", "metric_high", "no_simulator_low", "no_simulator_high"]


@pytest.fixture
def copy(tmp_path):
    """Of the runs, with the policies that they name."""
    return shutil.copytree(RELEASE, tmp_path / "release", ignore=shutil.ignore_patterns("store")) / "runs"


def edited(run, change):
    saved = json.loads((run / "cells.json").read_text())
    change(saved["cells"][1])
    (run / "cells.json").write_text(json.dumps(saved))
    return run


@pytest.mark.parametrize("run", ["own", "trained", "auto", "sweep/best"])
def test_it_gives_the_tables_that_it_gave(run, tmp_path):
    rows = RunFolder(RUNS / run).rows()
    for name, text in (("results.csv", csv_text(results_frame(rows))), ("episodes.csv", "".join(episodes_csv(rows)))):
        (tmp_path / name).write_text(text)
        then = pd.read_csv(RUNS / run / name).drop(columns=WIDER_SINCE, errors="ignore")
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name)[then.columns], then)


def test_its_sweep_has_its_ranks_and_a_page(copy):
    then, now = pd.read_csv(copy / "sweep" / "trials.csv"), SweepFolder(copy / "sweep").render()
    assert list(now["rank"]) == list(then["rank"]) and list(now["selection_return"]) == list(then["selection_return"])
    assert "Winner: Verdict" in SweepFolder(copy / "sweep").page()


def test_its_shard_has_its_steps():
    (file,) = RELEASE.glob("store/collect/*/*/shard.json")
    assert sum(episode.length for episode in Shard(file.parent).episodes) == 40


def test_its_suite_runs_again_and_the_two_runs_are_alike(tmp_path):
    job, outcomes = toys.run_inline(RUNS / "own" / "suite.yaml", tmp_path)
    job.save(outcomes)
    before = RunFolder(RUNS / "own")
    differences = [row[3].text for table in comparison(before.rows(), job.folder.rows()) for row in table.rows]
    assert set(differences) == {"0", ""}
    against = [check.text for check in Gate(baseline=before).checks(job.folder) if check.name.endswith("baseline")]
    assert len(against) == 2 and all("too little evidence" in text for text in against)
    assert "cannot tell whether the code of Push" in against[0]


@pytest.mark.parametrize(
    ("run", "attack"),
    [("own", "pgd"), ("own", "Push"), ("own", "Either"), ("trained", "fgsm"), ("trained", "edge"), ("auto", "auto")],
)
def test_an_episode_is_played_again(run, attack, tmp_path):
    row = next(row for row in RunFolder(RUNS / run).rows() if row.attack == attack)
    said = export(RUNS / run, {"cell": row.cell}, 1, tmp_path, str(tmp_path / "store"))
    assert f"a return of {row.episodes[1]['return']:g}, as recorded" in said


def test_the_settings_of_a_replay_are_the_recorded_ones_and_a_changed_method_is_named(copy, monkeypatch, tmp_path):
    def weakened(cell):
        cell["settings"]["attack"]["step_size"] = 1e-9

    monkeypatch.setattr(PGD, "version", PGD.version + 1)
    assert "pgd has changed since the run" in export(copy / "sweep" / "best", {}, None, tmp_path / "a", None)
    with pytest.raises(StepError, match="this is another episode"):
        export(edited(copy / "sweep" / "best", weakened), {}, None, tmp_path / "b", None)


def test_an_attack_that_another_cell_found_is_refused_with_the_remedy(copy, tmp_path):
    run = edited(copy / "auto", lambda cell: cell.update(chosen="pgd at ε = 0.1"))
    with pytest.raises(InputError, match="replay that cell"):
        export(run, {"eps": 0.2}, None, tmp_path, None)


@pytest.mark.parametrize(
    ("label", "place"),
    [("beam(train_steps=0, work=15000)", 1), ("beam(seed=1)", 2), ("pgd", 0), ("pgd on gyro", None), ("cw", None)],
)
def test_the_winner_of_auto_is_found_by_its_label(label, place):
    beam = {"name": "beam", "train_steps": None, "work": 60000, "seed": 0}
    candidates = [{"name": "pgd"}, beam | {"train_steps": 0, "work": 15000}, beam | {"seed": 1}]
    cell = migrated({"attack": "auto", "chosen": label, "settings": {"candidates": candidates}})
    assert cell["scored_attack"] == ({} if place is None else candidates[place])
