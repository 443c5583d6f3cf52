import json
from types import SimpleNamespace

import pytest

from feint.errors import InputError, StepError
from feint.runtime.store import Store

STEP = SimpleNamespace(kind="train", key="abc", identity=dict)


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
    next((tmp_path / "my store").rglob("weights")).write_text("who")
    with pytest.raises(StepError, match="is damaged"):
        store.fetch(store.get(STEP).artifact, tmp_path / "copy")


def test_a_newer_format_is_refused(store, tmp_path):
    (tmp_path / "my store" / "train" / "abc.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="upgrade feint"):
        store.get(STEP)
