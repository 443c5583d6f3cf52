"""What steps ask for, what a cluster can hold, what is sent to it, and the launcher files."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import toys
from feint import shipped
from feint.job import Job
from feint.runtime import actors, shipping
from feint.runtime.capacity import Capacity, Demand
from feint.suite.inputs import Inputs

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
        (Demand(5, custom=(("game", 1),)), 0),
    ],
)
def test_a_step_must_fit_one_node_and_a_share_one_card(demand, places):
    nodes = [({"CPU": 8, "GPU": 2, "memory": 30}, 1), ({"CPU": 4, "memory": 19, "game": 1}, 1)]
    assert Capacity(nodes, []).places(demand) == places


def test_an_autoscalers_future_nodes_count():
    head = [({"memory": 1}, 1)]
    cloud = Capacity(head, [({"CPU": 0}, 1), ({"CPU": 8, "GPU": 1}, 5)])
    assert cloud.settled and (cloud.places(Demand(1, 0.5)), cloud.places(Demand(1, 2))) == (10, 0)
    assert not Capacity(head, [({}, 3)]).settled and Capacity(head * 3, [({}, 3)]).settled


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
    plain, job = (Job.prepare(suite | more, {}, tmp_path / "out", None) for more in ({}, keys))
    steps = job.plan().missing
    assert [Demand.of(step, job.suite, has_gpu).gpus for step in steps.values()] == gpus
    assert steps.keys() == plain.plan().missing.keys()


def test_a_step_takes_the_actor_that_comes_free_while_its_own_never_starts(monkeypatch):
    async def story():
        loop, hired, killed = asyncio.get_running_loop(), [], []

        def hire(demand):
            ready = loop.create_future()
            hired.append(SimpleNamespace(status=SimpleNamespace(remote=lambda: ready)))
            if len(hired) == 1:
                ready.set_result(None)
            return hired[-1]

        pool = actors.Actors(hire, killed.append)
        first = await pool.borrow(Demand(1), None)
        second = asyncio.ensure_future(pool.borrow(Demand(1), None))
        await asyncio.sleep(0)
        pool.give_back(first)
        assert await second is first and len(hired) == 2
        pool.give_back(first)
        pool.tidy(crowded=False)
        assert killed == []
        monkeypatch.setattr(actors, "_IDLE_SECONDS", -1)
        pool.tidy(crowded=False)
        assert killed == hired[::-1]

    asyncio.run(story())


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


def test_the_rayjob_is_read_by_rays_own_autoscaler():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    spec = yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "feint", "namespace": "x"}, "spec": spec})
    gpu = config["available_node_types"]["gpu"]
    assert (gpu["resources"]["GPU"], gpu["max_workers"], spec["authOptions"]) == (1, 8, {"mode": "token"})
