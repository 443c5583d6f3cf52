"""Forked workers give the rows of any others, and crash, hang and end as Ray's do."""

import os
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import feint
import toys
from feint.base import children
from feint.base.temporary import is_running
from feint.results.mlflow import mirroring

pytestmark = pytest.mark.skipif(not children.SUPPORTED, reason="workers are forked only on Linux")
POLICIES = """
import os, pathlib, time, torch, toys

HERE = pathlib.Path(__file__).parent

def under_attack(act):
    def layer(seen):
        if seen.requires_grad and (HERE / "armed").exists() and os.getpid() != int((HERE / "armed").read_text()):
            with open(HERE / "pids", "a") as pids:
                print(os.getpid(), file=pids)
            act()
        return seen

    policy = toys.balancer()
    policy.module = torch.nn.Sequential(toys.Function(layer), policy.module)
    return policy

def dies():
    return under_attack(lambda: os._exit(1))

def hangs():
    return under_attack(lambda: time.sleep(999))
"""
SUITE = {"threats": {"norm": "linf", "eps": 0.5}, "attacks": ["fgsm", "random"], "episodes": 4, "max_steps": 40}


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    """Another test of this process may have started one."""
    monkeypatch.setattr("feint.api.needs_ray", lambda *_: False)
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)


def pids(folder):
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def test_the_rows_are_those_of_this_process(tmp_path):
    suite = SUITE | {"victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))}, "batch": 3}
    for workers in (0, 2):
        feint.run(suite, out=tmp_path / str(workers), workers=workers, quiet=True)
    here, forked = (pd.read_csv(tmp_path / name / "episodes.csv") for name in "02")
    assert len(here) == 12 and here.equals(forked)


def test_a_step_that_dies_or_hangs_fails_alone_and_leaves_no_process(tmp_path):
    (tmp_path / "policies.py").write_text(POLICIES)
    (tmp_path / "armed").write_text(str(os.getpid()))
    victims = {name: f"{tmp_path}/policies.py:{name}" for name in ("dies", "hangs")}
    results = feint.run(SUITE | {"victims": victims, "timeout": 8}, out=tmp_path / "out", workers=2, quiet=True)
    assert results["status"].tolist() == ["ok", "failed", "ok"] * 2
    assert "died 3 times" in results["reason"][1] and "no sign of life for 8 s" in results["reason"][4]
    assert len(pids(tmp_path)) == 3 + 1 and not any(map(is_running, pids(tmp_path)))


def test_a_killed_command_takes_its_processes_with_it(tmp_path):
    (tmp_path / "policies.py").write_text(POLICIES)
    audit = ["audit", "policies.py:hangs", "--norm", "linf", "--eps", "0.5", "--attacks", "fgsm"]
    with subprocess.Popen([sys.executable, "-m", "feint", *audit], cwd=tmp_path, stdout=subprocess.DEVNULL) as command:
        (tmp_path / "armed").write_text(str(command.pid))
        while not (tmp_path / "pids").exists():
            assert command.poll() is None
            time.sleep(0.1)
        family = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    deadline = time.monotonic() + 30
    while any(is_running(process.pid) for process in family) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(family) >= 3 and not any(is_running(process.pid) for process in family)
