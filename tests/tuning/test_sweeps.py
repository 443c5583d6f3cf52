"""Whole sweeps through `feint.sweep`, on a Ray with two CPUs."""

import asyncio
import json
from types import SimpleNamespace

import pandas as pd
import pytest
from mlflow import MlflowClient
from scipy import stats

import feint
from feint.base.errors import InputError
from feint.base.seeds import Split
from feint.commands.run import Job
from feint.results.mlflow import mirroring
from feint.runtime.pool import Pool
from feint.runtime.tuner import Search
from feint.suite.steps.base import Stored

pytestmark = pytest.mark.usefixtures("ray_session")
POLICIES = """
import torch, toys

def linear():
    return toys.policy(toys.two_logits, length=5)

def brittle():
    return toys.policy(lambda s: toys.two_logits(s).where((s[:, :1] - 0.6).abs() < 0.09, torch.nan), length=5)

def noisy():
    return toys.policy(lambda s: toys.two_logits(s[:, :2]) - s[:, 2:] * torch.tensor([0.1, 0]), "Values", length=20)
"""
AAT = {
    "preset": "quick",
    "updates": 10,
    "critics": {"updates": 20},
    "data": {"mix": ["fgsm", "random"], "steps": 400},
    "check_episodes": 2,
}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    (tmp_path / "policies.py").write_text(POLICIES)

    def sweep(victim, attack, space, mirror=False, **keys):
        suite = {"victims": {"v": f"{tmp_path}/policies.py:{victim}"}, "threats": {"norm": "linf", "eps": 0.1}}
        config = {"suite": suite | {"attacks": [attack], "episodes": 3}, "space": space, **keys}
        with monkeypatch.context() as patch:
            if not mirror:
                patch.setattr(mirroring, "mirror", lambda *_: None)
            return feint.sweep(config, out=tmp_path / "out", quiet=True)

    return sweep


def markers(folder, kind="*"):
    return {file: json.loads(file.read_text())["identity"] for file in folder.glob(f"out/store/{kind}/*.json")}


def written(folder):
    return {file: file.stat().st_mtime_ns for file in markers(folder)}


def test_a_sweep_of_defences_is_won_by_the_highest_return(sweep, tmp_path):
    """Action 0 leads by 0.2, and a perturbation of ε takes 7ε off that. The budget stands in for a defence."""
    trials = sweep("linear", "fgsm", {"threats.eps": [0.1, 0.01]}, tunes="defense")
    assert trials["selection_return"].tolist() == [0, 5]
    assert trials["rank"].tolist() == [2, 1]
    assert "0.01" in (tmp_path / "out" / "best.yaml").read_text()


def test_the_known_best_setting_wins_and_alone_meets_the_test_seeds(sweep, tmp_path):
    """Action 0 leads by 0.2, and a step of length x takes 7x off that. Only three steps of 0.01 pass 0.2 / 7."""
    space = {"attacks.pgd.steps": {"low": 1, "high": 3}, "attacks.pgd.step_size": [0.05, 0.1]}
    trials = sweep("linear", {"pgd": {"random_start": False}}, space, mirror=True, repeats=2)
    (winner,) = trials[trials["rank"] == 1].to_dict("records")
    assert [winner[key] for key in (*space, "selection_return", "test_return")] == [3, 0.1, 0, 0]
    assert sorted(trials["selection_return"]) == [0, 5, 5, 5, 5, 5] and trials["test_return"].count() == 1
    tested = [step["attack"] for step in markers(tmp_path).values() if step["seeds"][0] < Split.SELECT]
    assert sorted(attack.get("steps", 0) for attack in tested) == [0, 3]
    assert len(list(tmp_path.glob("out/plots/*.svg"))) == 3 and len(pd.read_csv(tmp_path / "out/trials.csv")) == 6

    suite = {"victims": {"v": f"{tmp_path}/policies.py:linear"}, "threats": {"norm": "linf", "eps": 0.1}}
    job = Job.prepare(suite | {"attacks": "random", "include": str(tmp_path / "out/best.yaml")}, {}, None, None)
    assert [cell.attack.label for cell in job.cells[1:]] == [
        "random",
        "pgd(steps=3, step_size=0.1, random_start=False)",
    ]

    feint.api.report(tmp_path / "out", quiet=True)
    client = MlflowClient(f"sqlite:///{tmp_path}/out/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id], order_by=["metrics.rank"])
    *children, parent = runs
    assert [run.data.tags["mlflow.parentRunId"] for run in children] == [parent.info.run_id] * 6
    assert children[0].data.params["attacks.pgd.steps"] == "3" and children[0].data.metrics["selection_return"] == 0
    assert children[0].info.run_name.endswith(": steps=3, step_size=0.1")
    assert all(run.info.end_time > run.info.start_time for run in children)


def test_a_failed_trial_is_a_row_with_its_reason_and_trials_wait_their_turn(sweep, monkeypatch):
    running, drive = [], Search._drive
    monkeypatch.setattr(
        Search, "_drive", lambda search, trial: (running.append(len(search._drivers) + 1), drive(search, trial))[1]
    )
    trials = sweep("brittle", "fgsm", {"threats.eps": [0.01, 0.02, 0.05, 0.5]})
    assert trials["status"].tolist() == ["ok", "ok", "ok", "failed"] and "non-finite action" in trials["reason"][3]
    assert trials["rank"].tolist()[:3] == [2, 3, 1] and max(running) <= 2


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_draws_lie_in_their_ranges_and_a_longer_search_keeps_the_earlier_ones(sweep, search):
    space = {"attacks.pgd.steps": {"low": 1, "high": 5}, "attacks.pgd.step_size": {"low": 0.01, "high": 1, "log": True}}
    short, long = (sweep("linear", "pgd", space, search=search, trials=count)[[*space]] for count in (3, 6))
    pd.testing.assert_frame_equal(long[:3], short)
    steps, sizes = (long[key] for key in space)
    assert set(steps) <= {1, 2, 3, 4, 5} and sizes.between(0.01, 1).all() and sizes.nunique() == 6


def test_many_trials_share_one_collection_and_a_resume_repeats_nothing(sweep, tmp_path):
    space = {"attacks.aat.window": [1, 2], "attacks.aat.critics.expectile": [0.6, 0.8]}
    trials = sweep("noisy", {"aat": AAT}, space, repeats=2)
    fits = [step["name"] for step in markers(tmp_path, "fit").values()]
    assert (len(markers(tmp_path, "collect")), fits.count("aat critics"), fits.count("aat")) == (1, 2, 8)
    means = json.loads(trials["repeat_returns"][0])
    assert trials["ci_high"][0] == pytest.approx(stats.tmean(means) + 12.706 * stats.sem(means), rel=1e-4)

    before = written(tmp_path)
    pd.testing.assert_frame_equal(sweep("noisy", {"aat": AAT}, space, repeats=2), trials)
    assert written(tmp_path) == before


def test_asha_stops_a_weak_fit_which_then_never_passes_for_a_whole_one(sweep, tmp_path):
    """The first trial learns FGSM's flips. The second cannot learn, and would need a minute to finish."""
    strong = {"aat": AAT | {"imitate": "changed", "updates": 60, "checks": 3}}
    weak = {"aat": strong["aat"] | {"updates": 4000, "checks": 200, "learning_rate": 1e-12}}
    trials = sweep("noisy", strong, {"attacks": [strong, weak]}, asha={"grace": 2}, resources={"cpus": 2})
    assert trials["status"].tolist() == ["ok", "stopped"] and pd.isna(trials["rank"][1])
    assert [step["settings"]["updates"] for step in markers(tmp_path, "fit").values() if step["name"] == "aat"] == [60]
    again = sweep("noisy", strong, {"attacks": [strong, weak]}, asha={"grace": 2}, resources={"cpus": 2})
    pd.testing.assert_frame_equal(again, trials)


def test_a_gpu_that_no_node_has_is_an_error_and_no_wait(sweep):
    with pytest.raises(InputError, match=r"0\.5 GPU, and no node of Ray's has that"):
        sweep("linear", "fgsm", {"threats.eps": [0.1]}, resources={"gpus": 0.5})


def test_a_shared_step_outlives_a_cancelled_trial_and_an_unshared_one_does_not():
    computing = []

    async def compute(step, report):
        computing.append(step.key)
        await asyncio.sleep(0.05)
        computing.append(f"{step.key} done")
        return Stored({})

    async def trials():
        nothing = SimpleNamespace(**dict.fromkeys(("get", "asked", "finished", "abandoned"), lambda *_, **__: None))
        nothing.on_disk = True
        pool = Pool(nothing, SimpleNamespace(compute=compute), nothing)
        stopped, alone, kept = (asyncio.ensure_future(pool.run(SimpleNamespace(key=key))) for key in "aba")
        await asyncio.sleep(0.01)
        stopped.cancel(), alone.cancel()
        await kept
        await asyncio.sleep(0.1)

    asyncio.run(trials())
    assert computing == ["a", "b", "a done"]
