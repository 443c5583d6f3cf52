"""What a killed process leaves goes at the next start, and what a living one has stays."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import pytest

import feint
import toys
from feint.base import temporary
from feint.runtime.store import Store

OWNER = """
import datetime, os, pathlib, sys
from feint.runtime.leftovers import noting_ray_session
from feint.base.temporary import temporary_folder, temporary_name

root = pathlib.Path(sys.argv[1])
with temporary_folder() as scratch, temporary_folder(root / "out"), noting_ray_session():
    (scratch / "weights").touch()
    (root / f"tmp/ray/session_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}_{os.getpid()}/logs").mkdir(parents=True)
    for folder, prefix in [("store", "probe-"), ("store", ".claim-abc-"), ("store/evaluate", ".draft-")]:
        (root / "out" / folder / temporary_name(prefix)).touch()
    print("ready", flush=True)
    sys.stdin.read()
"""


def test_a_run_that_finds_every_step_stored_still_removes_a_killed_ones_files(tmp_path, monkeypatch):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    suite = {"victims": {"v": card}, "threats": {"norm": "l2", "eps": 1}, "attacks": "none", "max_steps": 2}
    job, outcomes = toys.run_inline(suite, tmp_path / "out")
    job.save(outcomes)
    (tmp_path / "tmp" / "feint-of-the-users").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    for name in ("TMPDIR", "RAY_TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path / "tmp"))

    def start(stack):
        before = set(tmp_path.rglob("*"))
        command = [sys.executable, "-c", OWNER, tmp_path]
        owner = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert owner.stdout.readline() == b"ready\n"
        return owner, set(tmp_path.rglob("*")) - before

    with ExitStack() as stack:
        _, living = start(stack)
        killed, left = start(stack)
        killed.kill()
        # It stays a zombie, as a worker does whose driver was killed in a container.
        os.waitid(os.P_PID, killed.pid, os.WEXITED | os.WNOWAIT)
        (older := tmp_path / f"tmp/ray/session_2020-01-01_00-00-00_000000_{killed.pid}").mkdir()
        feint.run(suite, out=tmp_path / "out", quiet=True)
        found = set(tmp_path.rglob("*"))
    assert len(left) == 9 and not left & found
    assert living | {older, tmp_path / "tmp" / "feint-of-the-users"} <= found


@pytest.mark.parametrize("renewed", [True, False])
def test_another_machines_probe_goes_only_when_it_is_no_longer_renewed(tmp_path, monkeypatch, renewed):
    store = Store(str(tmp_path))
    probe = store.leave_probe()
    long_ago = time.time() - temporary.EXPIRY_SECONDS - 60
    os.utime(tmp_path / probe, (long_ago, long_ago))
    if renewed:
        store.renew_probe(probe)
    monkeypatch.setattr(temporary, "_this_machine", lambda: "0" * 12)
    store.remove_leftovers()
    assert (tmp_path / probe).exists() == renewed
