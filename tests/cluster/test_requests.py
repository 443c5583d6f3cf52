"""What steps ask for, what a cluster can hold, what is sent to it, and the launcher files."""

import json
from pathlib import Path

import pytest
import yaml

import toys
from feint.commands.run import Job
from feint.commands.sweep import SweepJob
from feint.runtime import shipping
from feint.runtime.autoscaler import Report
from feint.runtime.capacity import Capacity, Demand
from feint.suite.grid.inputs import Inputs
from feint.usercode import shipped

CLUSTER = Path(__file__).parents[2] / "platform" / "cluster"


@pytest.mark.parametrize(
    ("demand", "places"),
    [
        (Demand(1), 8 + 4),
        (Demand(3), 2 + 1),
        (Demand(1, 0.4), 2 * 2),
        (Demand(1, 0.125), 8),
        (Demand(1, 2), 1),
        (Demand(1, 3), 0),
        (Demand(1, memory=20), 1),
        (Demand(1, runners=10), 1),
        (Demand(1, runners=12), 0),
        (Demand(5, custom=(("game", 1),)), 0),
    ],
)
def test_a_step_must_fit_one_node_and_a_share_one_card(demand, places):
    nodes = [{"CPU": 8, "GPU": 2, "memory": 30}, {"CPU": 4, "memory": 19, "game": 1}]
    assert Capacity(nodes).places(demand) == places


@pytest.mark.parametrize(
    ("capacity", "may_grow"),
    [
        (Capacity([{"CPU": 2}], local=True), False),
        (Capacity([{"CPU": 2}], autoscaler=Report(False, 0, [])), False),
        (Capacity([{"memory": 1}], autoscaler=Report(False, 0, [])), True),
        (Capacity([{"CPU": 2}], autoscaler=Report(True, 0, [])), True),
        (Capacity([{"CPU": 2}]), True),
    ],
)
def test_only_a_cluster_that_is_known_to_be_whole_refuses_a_request_at_once(capacity, may_grow):
    assert capacity.may_grow == may_grow


@pytest.mark.parametrize(
    ("keys", "has_gpu", "gpus"),
    [
        ({}, False, [0, 0]),
        ({}, True, [0.125, 0]),
        ({"device": "cpu"}, True, [0, 0]),
        ({"device": "CUDA"}, False, [0.125, 0.125]),
        ({"resources": {"evaluate": {"gpus": "1/4"}}}, False, [0.25, 0.25]),
        ({"device": "cuda", "resources": {"evaluate": {"gpus": 0}}}, True, [0, 0]),
    ],
)
def test_auto_gives_a_gpu_to_pixels_and_placement_is_in_no_key(tmp_path, keys, has_gpu, gpus):
    cards = {"pong": toys.write_atari_card(tmp_path / "a"), "pole": toys.write_balancer_card(tmp_path / "b")}
    suite = {"victims": {k: str(v) for k, v in cards.items()}, "threats": {"norm": "l2", "eps": 1}, "attacks": "none"}
    suite["episodes"] = 2
    plain, job = (Job.prepare(suite | more, {}, tmp_path / "out", None) for more in ({}, keys))
    steps = job.plan().missing
    assert [Demand.of(step, job.suite, has_gpu).gpus for step in steps.values()] == gpus
    assert steps.keys() == plain.plan().missing.keys()


def test_a_sweep_takes_max_wait_as_a_suite_does_and_resumes_with_another(tmp_path):
    suite = {"victims": {"v": str(toys.write_balancer_card(tmp_path))}, "threats": {"norm": "l2", "eps": 1}}
    config = {"suite": suite | {"attacks": "fgsm"}, "space": {"threats.eps": [1, 2]}}
    usual, patient = (SweepJob(config, None, keys, None, None) for keys in ({}, {"resources.max_wait": 9000}))
    assert patient.suite.resources.max_wait == 9000 and patient.study.fingerprint() == usual.study.fingerprint()


def test_a_script_is_sent_with_its_folder_but_without_secrets_runs_or_what_is_too_large(tmp_path, monkeypatch):
    home, names = tmp_path / "my work", ["p.py", "data/w.txt", ".env", ".aws/key", "venv/pyvenv.cfg", "r/cells.json"]
    for name in names:
        (home / name).parent.mkdir(exist_ok=True, parents=True)
        (home / name).write_text("import torch\ndef make():\n    return torch.nn.Linear(4, 2)\n")
    card = toys.write_atari_card(tmp_path / "large")
    victims = {"own": {"load": f"{home}/p.py:make", "env": "CartPole-v1"}, "large": str(card)}
    inputs = Inputs.of(Job.prepare({"victims": victims, "threats": {"norm": "l2", "eps": 1}}, {}, tmp_path, None).cells)
    monkeypatch.setattr(shipping, "MAX_BYTES", 9000)
    root = Path(shipping.pack(inputs.sources, tmp_path)[1])
    copy = shipped.mirrored(root, home)
    assert sorted(file.relative_to(copy).as_posix() for file in copy.rglob("*.*")) == ["data/w.txt", "p.py"]
    assert json.loads((root / shipped.INDEX).read_text()) == [f"{home}/p.py:make"]
    assert not inputs.runs_on_any_device and not shipped.mirrored(root, card).exists()


@pytest.mark.parametrize("name", ["machines.yaml", "aws.yaml"])
def test_a_launcher_file_passes_rays_schema_and_keeps_the_token(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CLUSTER / name).read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert all("--disable-usage-stats" in config[f"{role}_start_ray_commands"][-1] for role in ("head", "worker"))


def test_every_step_of_the_rayjobs_suite_asks_for_a_gpu_that_its_workers_have(tmp_path):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    rayjob = yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())["spec"]
    spec = rayjob["rayClusterSpec"]
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "feint", "namespace": "x"}, "spec": spec})
    gpu = config["available_node_types"]["gpu"]
    assert (gpu["resources"]["GPU"], gpu["max_workers"], spec["authOptions"]) == (1, 8, {"mode": "token"})

    job = Job.prepare(rayjob["entrypoint"].split()[2], {}, tmp_path, None)
    any_device = Inputs.of(job.cells).runs_on_any_device
    demands = {Demand.of(step, job.suite, any_device) for step in job.plan().missing.values()}
    aws = yaml.safe_load((CLUSTER / "aws.yaml").read_text())["available_node_types"]["gpu"]
    assert demands and all(demand.gpus for demand in demands)
    assert all(Capacity([kind["resources"]]).places(demand) for kind in (gpu, aws) for demand in demands)
