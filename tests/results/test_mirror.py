"""The local MLflow mirror, after its folder has moved or parts of it were deleted."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from cells import record, run_of
from feint.results.folder import RunFolder
from feint.results.mlflow import mirroring


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """It is no longer where it was mirrored."""
    home = tmp_path_factory.mktemp("mirror")
    folder = run_of(home / "on the head", record("none", [1, 2]), record("pgd", [0, 1]))
    mirroring.mirror(folder, folder.render())
    return folder.path.rename(home / "fetched"), RunFolder(home / "fetched").render()


@pytest.fixture
def copy(original, tmp_path):
    """A client, and a call that mirrors the copy and returns its parent run and its children."""
    folder = RunFolder(shutil.copytree(original[0], tmp_path / "my copy"))
    client = MlflowClient(f"sqlite:///{folder.path}/mlflow.db")

    def mirror():
        runs = client.search_runs([mirroring.mirror(folder, original[1])])
        (parent,) = (run.info for run in runs if "mlflow.parentRunId" not in run.data.tags)
        return parent, [run.info for run in runs if run.info.run_id != parent.run_id]

    return client, mirror


def test_a_moved_folder_keeps_its_artifacts_and_takes_the_new_ones(copy, original, tmp_path):
    client, mirror = copy
    (before,) = client.search_runs(["1"], "tags.`feint.whole` = 'true'")
    parent, _ = mirror()
    assert parent.run_id == before.info.run_id
    fetched = client.download_artifacts(parent.run_id, "results.csv", str(tmp_path))
    assert Path(fetched).read_text() == (original[0] / "results.csv").read_text()
    later = client.create_run(parent.experiment_id).info
    assert later.artifact_uri.startswith((tmp_path / "my copy").as_uri())


@pytest.mark.parametrize("deleted", ["experiment", "parent", "child", "artifacts"])
def test_what_was_deleted_is_sent_again(copy, tmp_path, deleted):
    client, mirror = copy
    parent, children = mirror()
    for _ in range(2):
        if deleted == "experiment":
            client.delete_experiment(parent.experiment_id)
        elif deleted == "artifacts":
            shutil.rmtree(tmp_path / "my copy" / "mlartifacts")
        else:
            client.delete_run((parent if deleted == "parent" else children[0]).run_id)
        earlier, (parent, children) = parent, mirror()
        assert client.get_run(earlier.run_id).info.lifecycle_stage == "deleted"
        assert client.get_experiment_by_name("v").experiment_id == parent.experiment_id
        assert len(children) == 2 and client.list_artifacts(parent.run_id)


def test_a_folder_that_was_deleted_and_made_again_by_one_process_is_mirrored_again(tmp_path):
    for returns in ([1, 2], [3, 4]):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        folder = run_of(tmp_path / "run", record("none", returns))
        experiment = mirroring.mirror(folder, folder.render())
    runs = MlflowClient(f"sqlite:///{folder.path}/mlflow.db").search_runs([experiment], "metrics.mean_return > 0")
    assert [run.data.metrics["mean_return"] for run in runs] == [3.5]
