"""A real cluster on loopback. Its second node has one logical GPU and cannot see the user's files."""

import os
import shutil

import pytest

import faults
import warm
from rig import Rig

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to hide a folder from one node")


@pytest.fixture(scope="module")
def rig():
    with Rig(warm.python()) as rig:
        faults.write_inputs(rig)
        rig.start_head()
        rig.start_node()
        yield rig


def test_a_store_that_one_node_cannot_see_is_reported_at_the_start(rig):
    before = rig.computed()
    done = rig.run(*rig.feint("run", "suite.yaml", "--address", rig.address))
    assert done.returncode == 2 and "does not see the store" in done.stderr and rig.computed() == before


def test_a_cluster_without_an_autoscaler_refuses_at_once_what_no_node_has(rig):
    flags = ["--address", rig.address, "--out", rig.root / "two", "--set", "resources.evaluate.gpus=2"]
    done = rig.run(*rig.feint("run", "suite.yaml", *flags, "--set", "resources.max_wait=1"))
    assert done.returncode == 2 and "no node of Ray's has that" in done.stderr


def test_steps_land_where_their_requests_say(rig):
    (rig.work / "where.py").write_text(
        "import os\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "def make():\n"
        f"    gpu, head = os.environ.get('CUDA_VISIBLE_DEVICES') == '0', os.path.exists('{rig.work}/where.py')\n"
        "    class Placed(CartPoleEnv):\n"
        "        def step(self, action):\n"
        "            return super().step(action)[0], 10 * gpu + head, False, False, {}\n"
        "    return Placed()\n"
    )
    suite = "{victims: {v: {load: 'policy.py:steady', env: 'where.py:make'}}, threats: {norm: l2, eps: 1}, max_steps: 1"
    (rig.work / "where.yaml").write_text(suite + ", attacks: random, episodes: 4, batch: 1}")
    for name, request, reward in (("gpu", "{gpus: 0.5}", "10.0"), ("head", "{custom: {head: 1}}", "1.0")):
        out = rig.root / name
        flags = ["--address", rig.address, "--out", out, "--set", f"resources.evaluate={request}"]
        assert rig.run(*rig.feint("run", "where.yaml", *flags)).returncode == 0
        assert {line.split(",")[9] for line in (out / "episodes.csv").read_text().splitlines()[1:]} == {reward}


def test_a_worker_a_write_a_node_and_the_driver_are_killed_and_nothing_is_lost(rig):
    expected, on_s3 = faults.local_rows(rig), shutil.which("weed") is not None
    if on_s3:
        rig.start_s3()
    kills = [(2, "worker"), (4, "write"), (7, "node"), (11, "driver")]
    verdict = faults.IterationHook(rig, "kills", on_s3).play(kills, expected)
    assert verdict.same_rows and verdict.computed_again == 0 and verdict.begun > faults.STEPS
