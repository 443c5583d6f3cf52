import json
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from feint.base.errors import InputError, StepError
from feint.runtime import claims
from feint.runtime.store import Store

STEP = SimpleNamespace(kind="train", key="abc", identity=dict, bulky=False, resumes=True)


@pytest.fixture(params=["folder", "uri"])
def store(request, tmp_path):
    (tmp_path / "made").mkdir()
    (tmp_path / "made" / "weights").write_text("whole")
    store = Store(str(tmp_path / "my store") if request.param == "folder" else (tmp_path / "my store").as_uri())
    assert store.get(STEP) is None
    store.put(STEP, {"score": 0.1}, tmp_path / "made")
    (tmp_path / "copy").mkdir()
    return store


def test_a_step_comes_back_whole(store, tmp_path):
    stored = store.get(STEP)
    store.fetch(stored.artifact, tmp_path / "copy")
    assert (stored.result, (tmp_path / "copy" / "weights").read_text()) == ({"score": 0.1}, "whole")


def test_a_marker_cut_off_anywhere_counts_as_absent(store, tmp_path):
    marker = tmp_path / "my store" / "train" / "abc.json"
    whole = marker.read_bytes()
    for length in range(len(whole)):
        marker.write_bytes(whole[:length])
        assert store.get(STEP) is None


def test_a_damaged_artifact_is_noticed(store, tmp_path):
    artifact = store.get(STEP).artifact
    next((tmp_path / "my store").rglob("weights")).write_text("who")
    assert store.get(STEP) is None
    with pytest.raises(StepError, match="is damaged"):
        store.fetch(artifact, tmp_path / "copy")
    assert store.put(STEP, {"score": 0.1}, tmp_path / "made") == store.get(STEP) == ({"score": 0.1}, artifact, None)


def test_a_changed_result_counts_as_absent(store, tmp_path):
    marker = tmp_path / "my store" / "train" / "abc.json"
    marker.write_text(marker.read_text().replace("0.1", "0.7"))
    assert store.get(STEP) is None


def test_of_two_runs_the_first_to_publish_stands(store, tmp_path):
    (tmp_path / "made" / "weights").write_text("other")
    assert store.put(STEP, {"score": 0.2}, tmp_path / "made").result == {"score": 0.1}


@pytest.mark.parametrize("damaged", [False, True])
def test_runs_that_finish_a_step_at_once_all_go_on_with_the_one_result_that_stays(store, tmp_path, damaged):
    step, runs = SimpleNamespace(**vars(STEP) | {"key": "def"}), 6
    if damaged:
        (tmp_path / "my store" / "train" / "def.json").write_text("{")
    # `put` asks for the identity after it has found the step absent.
    together = threading.Barrier(runs)
    step.identity = lambda: {"arrived": together.wait() >= 0}

    def put(run):
        (folder := tmp_path / f"run {run}").mkdir()
        (folder / "weights").write_text(str(run))
        return store.put(step, {"run": run}, folder)

    with ThreadPoolExecutor(runs) as threads:
        results = list(threads.map(put, range(runs)))
    assert results == [store.get(step)] * runs
    assert len(list((tmp_path / "my store" / "train" / "def").iterdir())) == 1
    assert [path.name for path in (tmp_path / "my store").iterdir()] == ["train"]


def test_the_claim_of_a_lost_node_holds_nobody_up_for_ever(store, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.2)
    (tmp_path / "my store" / f".claim-def-feint-{'0' * 12}-1-{'0' * 12}").touch()
    step = SimpleNamespace(**vars(STEP) | {"key": "def"})
    assert store.put(step, {"score": 0.2}, tmp_path / "made") == store.get(step)


def test_a_full_disk_leaves_the_store_as_it_was(store, tmp_path):
    other = SimpleNamespace(**vars(STEP) | {"key": "def"})
    store.keep_checkpoint(other, b"early")
    (tmp_path / "made" / "weights").write_bytes(bytes(9000))
    before = {file: file.read_bytes() for file in (tmp_path / "my store").rglob("*") if file.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        for write in (
            lambda: store.put(other, {}, tmp_path / "made"),
            lambda: store.keep_checkpoint(other, bytes(9000)),
        ):
            with pytest.raises(StepError, match="free some space"):
                write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in (tmp_path / "my store").rglob("*") if file.is_file()} == before
    assert store.get(other) is None and store.checkpoint(other) == b"early"


def test_a_node_with_another_disk_does_not_see_the_probe(store, tmp_path):
    probe = store.leave_probe()
    assert store.unseen(probe) == ""
    assert "does not see the store" in Store(str(tmp_path / "copy")).unseen(probe)


def test_a_newer_format_is_refused(store, tmp_path):
    (tmp_path / "my store" / "train" / "abc.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="upgrade feint"):
        store.get(STEP)
