"""An rsl_rl task and its policy, each on the GPU or on the host."""

from contextlib import closing

import pytest
import torch

pytest.importorskip("rsl_rl")

import gpu
import rsl_task
from feint.base.devices import computing_on
from feint.simulators.batch import open_simulator
from feint.simulators.recipe import Recipe

pytestmark = gpu.required


def task(device):
    return {"id": f"{rsl_task.FILE}:ballbot", "kwargs": {"device": device}}


def test_its_draws_on_the_gpu_are_its_own():
    def played(seed, other_draws):
        with computing_on("cuda"), closing(open_simulator(Recipe.parse(task("cuda")))) as simulator:
            simulator.join(range(seed, seed + 3))
            torch.rand(other_draws)
            before = torch.cuda.get_rng_state()
            observation = simulator.step(torch.zeros(3, 2)).observation
            assert observation.is_cuda and torch.equal(before, torch.cuda.get_rng_state())
        return observation.tolist()

    assert played(0, 1) == played(0, 50) != played(7, 1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_recurrent_policy_is_attacked_alike_wherever_feint_computes(tmp_path, device):
    memory = {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 8}
    rsl_task.train(tmp_path / "run", rsl_task.config(memory))
    victim = {"load": str(tmp_path / "run"), "env": task(device)}
    on_host, on_gpu = gpu.on_both(tmp_path, victim, {"norm": "linf", "eps": 0.5}, ["critic"], max_steps=60)
    assert gpu.column(on_gpu["critic"], "return") == pytest.approx(gpu.column(on_host["critic"], "return"), abs=1e-2)
