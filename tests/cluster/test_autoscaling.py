"""Ray's own autoscaler, which starts nodes as processes. The head has no CPU, and each test begins with no worker."""

import pandas as pd
import pytest

import toys
import warm
from rig import Rig, wait_for

SUITE = """
victims: {pong: pong, pole: {load: pole, env: "patient.py:Patient"}}
threats: {norm: linf, eps: 0.1}
attacks: fgsm
episodes: 2
max_steps: 20
"""
SWEEP = """
suite:
  victims: {pole: {load: pole, env: "patient.py:Patient"}}
  threats: {norm: linf, eps: 0.1}
  attacks: fgsm
  episodes: 4
  batch: 2
  max_steps: 40
space: {threats.eps: [0.01, 0.5]}
"""
# These runs are so short that the first node could end them before the second has joined. So a worker waits for it.
PATIENT = """
import sys, time
from gymnasium.envs.classic_control import CartPoleEnv

class Patient(CartPoleEnv):
    def reset(self, **arguments):
        ray = sys.modules.get("ray")
        if ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            deadline = time.monotonic() + 120
            while ray.cluster_resources().get("CPU", 0) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)
        return super().reset(**arguments)
"""


@pytest.fixture(scope="module")
def cluster():
    with Rig(warm.python()) as rig:
        # A run only warns of this address, and saves the time to make a database.
        rig.environment["MLFLOW_TRACKING_URI"] = "nowhere://"
        toys.write_atari_card(rig.work / "pong")
        toys.write_balancer_card(rig.work / "pole")
        (rig.work / "suite.yaml").write_text(SUITE)
        (rig.work / "sweep.yaml").write_text(SWEEP)
        (rig.work / "patient.py").write_text(PATIENT)
        rig.start_autoscaling_head({"cpu": ({"CPU": 1}, 1), "gpu": ({"CPU": 1, "GPU": 1}, 1)})
        yield rig


@pytest.fixture
def rig(cluster):
    yield cluster
    wait_for(lambda: cluster.workers_up() == 0, "the idle nodes to go")


def local_rows(suite, folder):
    job, outcomes = toys.run_inline(suite, folder)
    job.save(outcomes)
    job.folder.render()
    return (folder / "episodes.csv").read_text()


def test_a_suite_gets_nodes_and_its_steps_on_pixels_get_the_gpu(rig, tmp_path):
    out = tmp_path / "cluster"
    done = rig.run(*rig.feint("run", "suite.yaml", "--address", rig.address, "--out", out))
    assert done.returncode == 0, done.stderr
    assert "Waiting for 1 CPU and 0.125 GPU" in done.stderr and "infeasible" not in done.stdout
    census = rig.census()
    on_gpu = {actor["pid"] for actor in census["actors"] if actor["gpus"]}
    assert census["workers"] >= 2
    assert sorted(pid in on_gpu for *_, pid in rig.computed()) == [False, False, True, True]
    assert (out / "episodes.csv").read_text() == local_rows(rig.work / "suite.yaml", tmp_path / "local")


def test_a_sweep_gets_nodes_and_has_no_actors_but_its_workers(rig, tmp_path):
    before = rig.census()["workers"]
    done = rig.run(*rig.feint("sweep", "sweep.yaml", "--address", rig.address, "--out", tmp_path / "cluster"))
    assert done.returncode == 0, done.stderr
    census = rig.census()
    assert census["workers"] >= before + 2
    assert {actor["class"] for actor in census["actors"]} == {"Worker"}

    trials, best = pd.read_csv(tmp_path / "cluster" / "trials.csv"), tmp_path / "cluster" / "best"
    assert trials[["threats.eps", "rank"]].to_numpy().tolist() == [[0.01, 2], [0.5, 1]]
    assert (best / "episodes.csv").read_text() == local_rows(best / "suite.yaml", tmp_path / "local")


def test_a_request_that_stays_unmet_is_named_and_then_fails(rig, tmp_path):
    asked = ["--set", "resources={max_wait: 2, evaluate: {gpus: 3}}"]
    done = rig.run(*rig.feint("run", "suite.yaml", "--address", rig.address, "--out", tmp_path, *asked))
    assert done.returncode == 1
    assert "Waiting for 1 CPU and 3 GPU: no node that is up has that. Giving up in 2 s" in done.stderr
    reasons = pd.read_csv(tmp_path / "results.csv")["reason"]
    assert len(reasons) == 4 and reasons.str.contains("waited 2 s for 1 CPU and 3 GPU").all()
