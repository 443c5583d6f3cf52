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
import warm
from feint.base.temporary import is_running
from feint.runtime import children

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
SCRIPT = """
import os, pathlib, gymnasium, psutil, torch, feint, feint.api
from feint.results.folder import RunFolder

print("begun")
feint.api.report = lambda *_, **__: None

def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=6 if "LONGER" in os.environ else 5)

os.environ["LONGER"] = "yes"
for out in "ab":
    feint.audit(torch.nn.Linear(4, 2), env=make, norm="l2", eps=1, attacks="none", episodes=1, out=out, quiet=True)
    (row,) = RunFolder(pathlib.Path(out)).rows()
    print(round(row.mean), *(child.pid for child in psutil.Process().children(recursive=True)))
    os.environ.pop("LONGER", None)
"""
SUITE = {"threats": {"norm": "linf", "eps": 0.5}, "attacks": ["fgsm", "random"], "episodes": 4, "max_steps": 40}


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    """Another test of this process may have started one."""
    monkeypatch.setattr("feint.api.needs_ray", lambda *_: False)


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
    results = feint.run(SUITE | {"victims": victims, "timeout": 4}, out=tmp_path / "out", workers=2, quiet=True)
    assert results["status"].tolist() == ["ok", "failed", "ok"] * 2
    assert "died 3 times" in results["reason"][1] and "no sign of life for 4 s" in results["reason"][4]
    assert len(pids(tmp_path)) == 3 + 1 and not any(map(is_running, pids(tmp_path)))


def test_a_script_needs_no_guard_and_its_runs_share_one_fork_server_that_ends_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([*warm.python(), "script.py"], cwd=tmp_path, text=True).split()
    server = printed[2]
    assert printed == ["begun", "6", server, "5", server]
    wait_for_the_end_of([int(server)])


def wait_for_the_end_of(processes):
    deadline = time.monotonic() + 30
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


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
    assert len(family) >= 3
    wait_for_the_end_of([process.pid for process in family])
