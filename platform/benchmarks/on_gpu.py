"""What to run first on a GPU: the device tests, then attacked steps a second beside the usual script.

python platform/benchmarks/on_gpu.py [POLICY] [--emulators 32 128 256] [--robots 256 4096] [--steps 200] [--skip-tests]

It plays Pong in Gymnasium's emulator and in EnvPool's, and then the example's ballbot, which lives on the device.
POLICY is the zoo's pong-ppo, unless you give the folder of a Pong card of format 1. Times are by the clock, with both
on the same GPU. The usual script needs torchattacks.
"""

import argparse
import copy
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import feint
from feint.base.devices import computing_on, moved
from feint.rollout import Attacker, Recorder
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.recorders.preview import Preview
from feint.rollout.recorders.stealth import Stealth
from feint.rollout.stepper import Stepper, Transition
from feint.simulators.backends import made_by
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.usercode.live import Live
from feint.victims import load_policy
from feint.victims.policy import Policy
from limit import Limit
from peer import Peer
from policies import IN_THE_ZOO
from speed import EPS, attacker_of

ROOT = Path(__file__).parents[2]
THREAT = Threat(norm="linf", eps=EPS["pong-ppo"])
BALLBOT = Recipe(id=f"{ROOT}/examples/ballbot/task.py:make", kwargs={"device": "cuda"}, groups=("policy", "command"))
THREADS = os.cpu_count()
PEERS_ATTACK = {"fgsm": "fgsm", "pgd": "pgd", "aat": "fgsm"}
"""The usual script has no AAT, so its cheapest attack stands beside that."""


class PeerOnGpu(Peer):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.network.cuda()

    def inputs(self) -> Tensor:
        return torch.as_tensor(self.seen).cuda().unsqueeze(0) / 255


class Clock:
    """A recorder of the steps played in a second, after the first `warm_up`."""

    def __init__(self, warm_up: int) -> None:
        self._warm_up = warm_up
        self._steps = self._played = 0
        self._start = self._end = 0.0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        self._steps += 1
        if self._steps <= self._warm_up:
            self._start = time.perf_counter()
        else:
            self._played += len(transition.episodes)
            self._end = time.perf_counter()

    @property
    def rate(self) -> float:
        return self._played / (self._end - self._start)


def peers_rate(policy: Policy, name: str, warm_up: int, steps: int) -> float:
    peer = PeerOnGpu(policy)
    attack = peer.attack(PEERS_ATTACK[name], THREAT.eps)
    peer.play(attack, warm_up)
    start = time.perf_counter()
    peer.play(attack, steps)
    return steps / (time.perf_counter() - start)


def feints_rate(arena: Arena, attacker: Attacker, emulators: int, warm_up: int, steps: int) -> float:
    """With the recorders of an evaluation."""
    seeds, clock = range(emulators), Clock(warm_up)
    recorders: list[Recorder] = [Preview(arena.surface, arena.recipe.stacked), clock]
    if arena.pixels:
        recorders.append(Stealth(seeds, arena.surface, stacked=True))
    stepper = Stepper(arena.models[0], arena.threat, recipe=arena.recipe, max_steps=warm_up + steps)
    play(stepper, attacker, seeds, *recorders)
    return clock.rate


def pong(source: str, emulators: list[int], steps: int) -> None:
    warm_up = -(-steps // 4)
    policy = load_policy(source)[0]
    emulator_rate = 1 / Limit(policy, 1).simulator()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"The bare emulator plays {emulator_rate:.0f} steps a second, on one core.")
    print("| attack | simulator | rows | the usual script | feint | ratio |")
    # Before `computing_on`, so that it keeps torch's own defaults.
    peers = {name: peers_rate(policy, name, warm_up, steps) for name in PEERS_ATTACK}
    threaded = policy.recipe.overridden_by(Recipe.parse({"id": "envpool/Pong-v5", "kwargs": {"num_threads": THREADS}}))
    with computing_on("cuda"):
        for recipe in (policy.recipe, threaded):
            arena = Arena([moved(policy)], recipe, THREAT, "greedy", 10_000, None)
            for name, theirs in peers.items():
                attacker = attacker_of(name, arena)
                for count in emulators:
                    _print(name, recipe, count, theirs, feints_rate(arena, attacker, count, warm_up, steps))


def scripts_rate(network: nn.Module, env: Any, eps: float, steps: int) -> float:
    """One robot, under one gradient step from a random start."""
    seen = env.get_observations()
    start = time.perf_counter()
    for _ in range(steps):
        clean = torch.cat([seen[group] for group in BALLBOT.groups or ()], -1)
        probe = (clean + eps * (2 * torch.rand_like(clean) - 1)).requires_grad_()
        shift = (network(probe) - network(clean).detach()).square().sum()
        attacked = clean + eps * torch.autograd.grad(shift, probe)[0].sign()
        seen, reward, *_ = env.step(network(attacked).detach())
        reward.item()
    return steps / (time.perf_counter() - start)


def ballbot(robots: list[int], steps: int) -> None:
    """The policy has the usual size of a walking robot's, and hardly acts, so only its speed means anything."""
    network = nn.Sequential(nn.Linear(6, 512), nn.ELU(), nn.Linear(512, 256), nn.ELU(), nn.Linear(256, 2))
    threat = Threat(norm="linf", eps=0.01)
    theirs = scripts_rate(copy.deepcopy(network).cuda(), made_by(BALLBOT, rows=1, seed=0), threat.eps, steps)
    policy = load_policy(Live.of(feint.TorchPolicy(network, BALLBOT, output="action"), "ballbot"))[0]
    with computing_on("cuda"):
        arena = Arena([moved(policy)], BALLBOT, threat, "greedy", 10_000, None)
        for count in robots:
            _print("fgsm", BALLBOT, count, theirs, feints_rate(arena, attacker_of("fgsm", arena), count, 2, steps))


def _print(attack: str, recipe: Recipe, rows: int, theirs: float, ours: float) -> None:
    print(f"| {attack} | {recipe.name} | {rows} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policy", nargs="?", default=IN_THE_ZOO["pong-ppo"])
    parser.add_argument("--emulators", type=int, nargs="+", default=[32, 128, 256])
    parser.add_argument("--robots", type=int, nargs="+", default=[256, 4096])
    parser.add_argument("--steps", type=int, default=200, help="timed steps of each emulator")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    # cuBLAS reads it once, and the usual script comes to cuBLAS first.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU; see `feint doctor`")
    if (
        not options.skip_tests
        and subprocess.run([sys.executable, "-m", "pytest", "tests/devices"], cwd=ROOT).returncode
    ):
        sys.exit("the device tests failed, so nothing was timed; --skip-tests times it anyway")
    # As in a worker.
    torch.set_num_threads(1)
    pong(options.policy, options.emulators, options.steps)
    ballbot(options.robots, options.steps)


if __name__ == "__main__":
    main()
