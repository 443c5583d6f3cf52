"""Publishing a hardening, of files that only say whose they are."""

import errno
import os
import shutil
from contextlib import suppress
from itertools import count

import pytest

from cells import record, run_of
from feint.base.errors import InputError
from feint.commands.harden_folder import HardenFolder
from feint.results.folder import RunFolder

FILES = ("policy/weights.safetensors", "policy/card.json", "policy.onnx")
RUNS = ("search", "before", "after")
EVERYTHING = {*FILES, *RUNS, "summary.txt"}


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(RunFolder, "render", lambda *_: None)


def publish(out, name, improved=True, before_publishing=lambda: None):
    with HardenFolder(out) as folder:
        folder.check_free()
        folder.take()
        for run in RUNS:
            run_of(folder.run(run), record("none", [1], victim=name), victims={name: {}})
            (folder.run(run) / ".attempt").unlink(missing_ok=True)
        (folder.draft / "policy").mkdir(exist_ok=True)
        for file in FILES:
            (folder.draft / file).write_text(name)
        before_publishing()
        return folder.publish(name, improved)


def owners(out):
    files = {part: (out / part).read_text() for part in (*FILES, "summary.txt") if (out / part).exists()}
    return files | {run: RunFolder(out / run).manifest()["name"] for run in RUNS if (out / run).exists()}


def killed_at(moment, monkeypatch):
    """At one of the calls that move or delete something."""
    calls = count()

    def dying(function):
        def call(*arguments, **keywords):
            if next(calls) >= moment:
                raise Killed
            return function(*arguments, **keywords)

        return call

    for name in ("rename", "replace", "rmdir"):
        monkeypatch.setattr(os, name, dying(getattr(os, name)))


@pytest.mark.parametrize("improved", [True, False])
def test_a_kill_at_any_moment_mixes_nothing_and_loses_nothing(improved, tmp_path, monkeypatch):
    publish(first := tmp_path / "first", "old")
    new = dict.fromkeys(EVERYTHING if improved else {"search", "before", "summary.txt"}, "new")
    for moment in count():
        shutil.copytree(first, out := tmp_path / str(moment))
        survived = False
        with monkeypatch.context() as patch, suppress(Killed):
            survived = publish(out, "new", improved, lambda moment=moment, patch=patch: killed_at(moment, patch))
        seen = owners(out)
        assert len(set(seen.values())) <= 1
        assert "summary.txt" not in seen or seen in (new, owners(first))
        with HardenFolder(out) as folder:
            folder.check_free()
            folder.take()
        assert owners(out) == owners(first) or (owners(out), owners(out / "earlier/1")) == (new, owners(first))
        if survived:
            break
    assert moment > len(EVERYTHING) and (out / "policy").exists() == improved
    assert not RunFolder(out / "earlier/1/after").unfinished()


def test_a_full_disk_leaves_the_earlier_result_and_no_gate_passes_on_it(tmp_path, monkeypatch):
    def full(source, target):
        target.write_text("cut")
        raise OSError(errno.ENOSPC, "No space left on device")

    publish(tmp_path, "old")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        publish(tmp_path, "new", before_publishing=lambda: patch.setattr(shutil, "copyfile", full))
    assert owners(tmp_path) == dict.fromkeys(EVERYTHING, "old")
    assert len(list((tmp_path / "policy").iterdir())) == 2
    assert "No space left" in RunFolder(tmp_path / "after").unfinished()


def test_only_another_policy_is_kept_as_earlier(tmp_path):
    kept = [publish(tmp_path, name) for name in ("a", "a", "b", "c")]
    assert kept == [None, None, tmp_path / "earlier/1", tmp_path / "earlier/2"]
    assert [owners(folder)["policy.onnx"] for folder in (*kept[2:], tmp_path)] == ["a", "b", "c"]


def test_a_second_hardening_is_refused_while_the_first_goes_on(tmp_path):
    def intrude():
        with pytest.raises(InputError, match="another run is using"):
            publish(tmp_path, "second")

    publish(tmp_path, "first", before_publishing=intrude)
    assert owners(tmp_path) == dict.fromkeys(EVERYTHING, "first")
