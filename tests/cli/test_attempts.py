"""One run at a time in a folder, and a gate that knows what became of the last."""

import subprocess
import sys
import threading

import pytest

import feint
import toys
import warm
from cells import record, run_of
from feint.base.yaml_text import parse_yaml
from feint.cli import app
from feint.cli.early import folder_of
from feint.results import attempts
from feint.results.folder import RunFolder
from feint.results.mlflow import mirroring
from feint.results.verdicts.gate import Gate

HOLDER = """
import pathlib, sys
from feint.results.attempts import attempt
with attempt() as hold:
    hold.take(pathlib.Path(sys.argv[1]))
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path):
    return run_of(tmp_path / "runs" / "mine", record("none", [1, 2] * 45), record("offset", [1, 2] * 45))


def verdict(folder):
    return "; ".join(check.text for check in Gate(min_return=0).checks(folder) if not check.passed)


def test_a_second_run_is_refused_until_the_first_is_killed(folder):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, folder.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        second = warm.feint("run", "quickstart", "--out", folder.path)
        first.kill()
    assert second.returncode == 2 and "another run is using" in second.stderr and "killed" in verdict(folder)
    with attempts.attempt() as hold:
        hold.take(folder.path)
        hold.finish()
    assert not verdict(folder)


def test_two_threads_are_two_runs(folder):
    def second():
        with pytest.raises(feint.InputError, match="another run") as refusal:
            feint.run("quickstart", out=folder.path)
        refusals.append(refusal)

    refusals = []
    with attempts.attempt() as hold:
        hold.take(folder.path)
        (thread := threading.Thread(target=second)).start()
        thread.join()
    assert refusals


@pytest.mark.parametrize("wrong", [["--set", "episodes"], ["--workers", "many"], ["--no-such-flag"]])
def test_a_command_line_that_is_refused_fails_the_gate(folder, wrong):
    assert warm.feint("run", "quickstart", "--out", folder.path, *wrong).returncode == 2
    assert "refused" in verdict(folder)


def test_a_suite_that_no_longer_parses_fails_the_gate_of_its_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.yaml").write_text("name: mine\nvictims: [")
    with pytest.raises(feint.InputError):
        feint.run("suite.yaml")
    assert "was refused (suite.yaml: line 2" in verdict(folder) and folder.rows()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("audit a/model.zip --norm linf", "runs/audit-model"),
        ("--debug run quickstart --set name=other", "runs/other"),
        ("sweep joint --preset small", "runs/sweep-joint-small"),
        ("run quickstart --out=here", "here"),
        ("run quickstart --help", "None"),
        ("run", "None"),
    ],
)
def test_the_folder_is_known_from_the_command_line(line, expected):
    assert str(folder_of(app, line.split())) == expected


def test_a_run_counts_as_finished_only_once_its_report_is_written_and_fresh_computes_again(tmp_path, monkeypatch):
    def audit(**more):
        sizes = {"episodes": 2, "max_steps": 5, "workers": 0, "out": tmp_path / "out", "quiet": True}
        return feint.audit(tmp_path / "card", norm="linf", eps=0.1, attacks="fgsm", **sizes, **more)

    def interrupt(*_):
        raise KeyboardInterrupt

    def stamps():
        return {marker.stat().st_mtime_ns for marker in tmp_path.glob("out/store/*/*.json")}

    toys.write_balancer_card(tmp_path / "card")
    monkeypatch.setattr(mirroring, "mirror", interrupt)
    with pytest.raises(KeyboardInterrupt):
        audit()
    first = stamps()
    assert "interrupted" in verdict(RunFolder(tmp_path / "out"))
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    audit()
    assert stamps() == first and not RunFolder(tmp_path / "out").unfinished()
    audit(fresh=True)
    assert len(stamps()) == len(first) and not stamps() & first


def test_debug_shows_the_whole_traceback(tmp_path):
    (tmp_path / "mine.py").write_text("def deep():\n    return 1 / 0\n\ndef make():\n    return deep()")
    plain, whole = (warm.feint("check", "mine.py:make", *flag, cwd=tmp_path).stderr for flag in ([], ["--debug"]))
    assert "(mine.py, line 2)" in plain and "Traceback" not in plain
    assert 'mine.py", line 5, in make' in whole and whole.endswith(plain)


def test_merge_keys_cannot_expand_past_the_limits():
    lines = [f"m{level + 1}: &m{level + 1} {{<<: [*m{level}, *m{level}]}}" for level in range(40)]
    with pytest.raises(feint.InputError, match="aliases expand past"):
        parse_yaml("\n".join(["m0: &m0 {a: 1}", *lines]))
    assert parse_yaml("\n".join(["m0: &m0 {a: 1}", *lines[:3]]))["m3"] == {"a": 1}
