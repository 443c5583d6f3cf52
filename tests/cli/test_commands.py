"""The commands, each in a process of its own, as a user runs them."""

import re
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from sb3_contrib import MaskablePPO

import toys
import warm
import zoo

SUITE = """\
episodes: 4
batch: 2
max_steps: 150
victims:
  card: {load: card, action_mode: sample}
  ppo: {train: {algorithm: ppo, env: CartPole-v1, steps: 1000, batch: 512, check_episodes: 2}}
threats: [{norm: linf, eps: [0, 0.1]}]
attacks: [random, {pgd: {steps: 5}}]
"""
STEPS = 1 + 2 * 5 * 2
PLUGIN = """
import torch, feint

class Huge(feint.Attack):
    '''Proposes far too much.'''
    value: float = 1e9

    def propose(self, scene):
        return torch.full(scene.ball.shape, self.value)
"""


def feint(folder, *arguments, **environment):
    return warm.feint(*arguments, cwd=folder, **environment)


def from_cold(folder, *arguments):
    """In a new interpreter, which lists its imports among its errors."""
    command = [sys.executable, "-X", "importtime", "-m", "feint", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    toys.write_balancer_card(folder / "card")
    (folder / "demo.yaml").write_text(SUITE)
    return folder


@pytest.fixture(scope="module")
def reference(folder):
    done = from_cold(folder, "run", "demo.yaml", "--workers", "1")
    assert done.returncode == 0, done.stderr
    assert f"{STEPS} steps computed" in done.stderr and "clean return" in done.stdout
    return folder / "runs" / "demo"


def interruptible():
    """A shell's background job ignores Ctrl-C, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def markers(out):
    return {file: file.stat().st_mtime_ns for file in out.glob("store/*/*.json") if file.stat().st_size}


def test_a_run_writes_the_promised_columns_and_epsilon_zero_is_clean(reference):
    episodes, results = pd.read_csv(reference / "episodes.csv"), pd.read_csv(reference / "results.csv")
    cell = {"cell", "env", "victim", "defense", "access", "attack", "norm", "eps", "max_norm", "attacked_fraction"}
    assert cell | {"seed", "return", "length", "ended"} <= set(episodes)
    promised = "eps_unit surface quantize action_mode settings status episodes distinct_episodes mean_return std_return"
    assert cell | {*promised.split(), "ci_low", "ci_high", "clean_return", "attack_ms", "reason"} <= set(results)
    assert results["cell"].is_unique and len(episodes) == 4 * len(results) == 40
    assert (episodes["max_norm"] <= episodes["eps"]).all()
    assert results.query("attack == 'none'")["warning"].str.contains("differ in action mode").all()
    assert (
        episodes[episodes["eps"] == 0].groupby(["victim", "seed"])["trajectory"].agg(["size", "nunique"]) == [3, 1]
    ).all(axis=None)


def test_two_workers_interrupted_and_killed_on_the_way_give_the_same_episodes(folder, reference):
    out, kept = folder / "again", {}
    command = ["run", "demo.yaml", "--workers", "2", "--out", "again", "--store", "again/store"]
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        with subprocess.Popen(
            [sys.executable, "-m", "feint", *command], cwd=folder, preexec_fn=interruptible
        ) as process:
            while len(markers(out)) < len(kept) + 4:
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(stop)
        assert process.returncode == status
        kept = markers(out)
    assert len(kept) < STEPS
    assert feint(folder, *command).returncode == 0
    assert (out / "episodes.csv").read_bytes() == (reference / "episodes.csv").read_bytes()
    assert kept.items() <= markers(out).items()


def test_the_resolved_suite_runs_from_the_store_without_ray(folder, reference):
    done = from_cold(folder, "run", "runs/demo/suite.yaml")
    assert f"0 steps computed, {STEPS} reused" in done.stderr
    assert " torch\n" in done.stderr and " ray\n" not in done.stderr


def test_plan_counts_what_is_stored(folder, reference):
    total = next(
        line
        for line in feint(folder, "plan", "demo.yaml", "--set", "episodes=6").stdout.splitlines()
        if " all " in line
    )
    assert total.split()[1:3] == [str(STEPS), "10"]


def test_report_makes_the_tables_again(folder, reference):
    before = (reference / "results.csv").read_bytes()
    (reference / "results.csv").unlink()
    assert feint(folder, "report", "runs/demo").returncode == 0
    assert (reference / "results.csv").read_bytes() == before


def test_another_packages_attack_is_found_bounded_and_can_fail_its_cell(folder, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[feint.attacks]\nhuge = plugin:Huge\n")
    assert "Proposes far too much" in feint(folder, "list", PYTHONPATH=str(tmp_path)).stdout
    flags = ["--norm", "l2", "--eps", "1/8", "--episodes", "2", "--max-steps", "5"]
    done = feint(
        folder, "audit", "card", *flags, "--set", "attacks=[huge, {huge: {value: .nan}}]", PYTHONPATH=str(tmp_path)
    )
    results = pd.read_csv(folder / "runs" / "audit-card" / "results.csv")
    assert done.returncode == 1 and results["status"].tolist() == ["ok", "ok", "failed"]
    assert 0.1249 < results["max_norm"][1] <= 0.125 and "non-finite perturbation" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quikstart"], "did you mean 'quickstart'?"),
        (["run", "demo.yaml", "--set", "episodes=0"], "demo.yaml: episodes: should be greater than or equal to 1"),
        (["audit", "card", "--norm", "l2", "--eps", "-1"], "eps[0]: should be greater than or equal to 0"),
        (["audit", "card", "--norm", "l2", "--eps", "1", "--attacks", "pgd", "--effort", "quick"], "is that of `auto`"),
        (["ui", "card"], "card is no run"),
    ],
)
def test_wrong_input_exits_2_with_one_line_before_ray(folder, tmp_path, arguments, message):
    (tmp_path / "ray.py").write_text("import os\nos._exit(99)")
    done = feint(folder, *arguments, PYTHONPATH=str(tmp_path))
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


def test_a_zip_on_ones_own_environment_is_checked_exported_and_audited(tmp_path):
    (tmp_path / "world.py").write_text("import toys\ndef make():\n    return toys.Masked()\n")
    zoo.scrambled(MaskablePPO("MlpPolicy", toys.Masked())).save(tmp_path / "agent")
    flags = ["--env", "world.py:make", "--action-mode", "sample"]
    checked = feint(tmp_path, "check", "agent.zip", *flags, "--episodes", "3", COLUMNS="400").stdout
    shown = dict(re.split(r"\s{2,}", line.strip(), maxsplit=1) for line in checked.splitlines())
    assert (shown["environment"], shown["preprocessing"]) == ("world.py:make", "action_mask")
    assert shown["actions"].startswith("sample") and "aat" in shown["attacks"]
    assert feint(tmp_path, "export", "agent.zip", *flags, "--out", "card").returncode == 0
    attack = ["--norm", "linf", "--eps", "1", "--attacks", "fgsm", "--episodes", "3", "--workers", "0"]
    assert feint(tmp_path, "audit", "card", *flags[:2], *attack).returncode == 0
    results = pd.read_csv(tmp_path / "runs" / "audit-card" / "results.csv")
    assert shown["clean return"].startswith(f"{results['mean_return'][0]:.1f} ")
    assert set(results["action_mode"]) == {"sample"} and results["flip_rate"][1] > 0


def test_an_address_where_nothing_listens_is_refused(folder):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = feint(folder, "run", "demo.yaml", "--address", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert done.returncode == 2 and "--address: nothing answers" in done.stderr


def test_doctor_names_a_remedy_for_each_fault(folder):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = feint(folder, "doctor", "--store", "demo.yaml/store", "--address", address, COLUMNS="300")
    found = {tuple(line.split()[:2]): line for line in done.stdout.splitlines()}
    assert done.returncode == 1 and "sb3" in found["ok", "extras"]
    assert "choose another --store" in found["fault", "storage"] and "HOST:PORT" in found["fault", "Ray"]


def test_help_imports_nothing_heavy(folder):
    done = from_cold(folder, "--help")
    assert "audit" in done.stdout and not {"torch", "numpy", "pandas", "pydantic"} & set(done.stderr.split())


def test_wrong_input_is_refused_before_what_reports_need_is_imported(folder):
    done = from_cold(folder, "run", "demo.yaml", "--set", "episodes=0")
    assert done.returncode == 2 and not {"pandas", "scipy", "matplotlib", "mlflow"} & set(done.stderr.split())
