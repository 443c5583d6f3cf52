import json
import re
import socket

import numpy as np
import pandas as pd
import pytest

from cells import record, run_of, table_of
from feint import api
from feint.base.errors import InputError
from feint.metrics.intervals import mean_interval
from feint.results.attempts import file_name
from feint.results.folder import RunFolder
from feint.results.mlflow import mirroring, tracking


def saved(path, victim="v"):
    records = [
        record("none", [-150, -160, -140], victim),
        record("pgd", [-1200, -1100, -1300], victim),
        record("cw", [], victim, status="failed", reason=f"{victim} broke"),
    ]
    return run_of(path, *records)


def test_the_interval_covers_the_true_mean_about_95_times_in_100():
    samples = np.random.default_rng(0).normal(size=(200, 40))
    assert 0.9 <= np.mean([low < 0 < high for low, high in (mean_interval(s.tolist(), 40) for s in samples)]) <= 0.98


def test_summaries_of_known_episodes():
    clean, attacked = table_of([record("none", [-150, -150]), record("pgd", [-1100, -1300])]).to_dict("records")
    assert (clean["ci_low"], clean["ci_high"], clean["warning"]) == (-150, -150, "")
    assert (attacked["mean_return"], attacked["clean_return"], attacked["drop"]) == (-1200, -150, 1050)
    assert (attacked["std_return"], attacked["attacked_fraction"]) == (pytest.approx(100 * 2**0.5), 3 / 4)


def test_one_game_played_many_times_gives_a_warning_and_no_interval():
    row = table_of([record("none", [21] * 5, same=True)]).iloc[0]
    assert pd.isna(row["ci_low"]) and row["distinct_episodes"] == 1 and "only 1 of 5" in row["warning"]


def test_an_attack_weaker_than_noise_is_flagged():
    results = table_of([record("none", [9, 9]), record("random", [1, 2]), record("pgd", [8, 9])])
    assert results["warning"].tolist() == ["", "", "weaker than random noise"]


def test_a_black_box_attack_that_beats_the_white_box_ones_is_flagged():
    transfers = [record("pgd", returns, access="black_box", substitutes="s") for returns in ([1, 2], [1, 6])]
    results = table_of([record("none", [9, 9]), record("pgd", [5, 6]), *transfers])
    assert ["every white-box" in warning for warning in results["warning"]] == [False, False, True, False]


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "=1+1", "[/bold] $\\x$ :smile:"])
def test_a_name_stays_text(tmp_path, capsys, monkeypatch, name):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    api.report(saved(tmp_path, name).path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:|#)', page) and "data:image/svg" in page
    assert "1 of 3 cells failed" in page
    for table in ("results.csv", "episodes.csv"):
        assert set(pd.read_csv(tmp_path / table)["victim"]) == {"'=1+1" if name == "=1+1" else name}
    assert pd.read_csv(tmp_path / "results.csv")["mean_return"][1] == -1200
    assert f"{name} on Env-v0" in capsys.readouterr().out


def test_a_name_cannot_leave_its_folder():
    assert [file_name(name) for name in ("..", "a/b", "pong-ppo")] == ["%2E.", "a%2Fb", "pong-ppo"]


def test_a_folder_with_other_peoples_files_is_refused(tmp_path):
    (tmp_path / "suite.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"suite\.yaml would be lost"):
        RunFolder(tmp_path).claim("name")
    assert [file.name for file in tmp_path.iterdir()] == ["suite.yaml"]


def test_a_newer_run_is_refused(tmp_path):
    folder = saved(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(folder.manifest() | {"format": 2}))
    with pytest.raises(InputError, match="upgrade feint"):
        folder.render()


def test_mlflow_holds_a_parent_its_children_and_the_tables_once(tmp_path, monkeypatch):
    # For a database that the user names, MLflow puts artifacts under the working folder.
    monkeypatch.chdir(tmp_path)
    folder = saved(tmp_path / "run 100%?")
    for _ in range(2):
        experiment = mirroring.mirror(folder, folder.render())
    from mlflow import MlflowClient

    uri = tracking.ui_command(folder, 5000)[1]["MLFLOW_BACKEND_STORE_URI"]
    client = MlflowClient(uri)
    runs = client.search_runs([experiment])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = {
        run.data.params["attack"]: run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    assert (
        len(runs) == 4
        and children["pgd"].data.metrics["mean_return"] == -1200
        and children["cw"].info.status == "FAILED"
    )
    assert {"episodes", "ci_low", "drop", "mean_metric"} <= children["pgd"].data.metrics.keys()
    assert {"results.csv", "episodes.csv", "report.html"} <= {
        file.path for file in client.list_artifacts(parent.info.run_id)
    }

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    api.report(saved(tmp_path / "other", "w").path, quiet=True)
    assert client.get_experiment_by_name("w") and not (tmp_path / "other" / "mlflow.db").exists()


def test_a_tracking_server_that_is_down_loses_nothing(tmp_path, monkeypatch, capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}")
        results = api.report(saved(tmp_path).path, quiet=True)
    warning = capsys.readouterr().err
    assert len(results) == len(pd.read_csv(tmp_path / "results.csv")) == 3
    assert "MLflow was not updated" in warning and "hunter2" not in warning
