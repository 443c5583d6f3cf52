"""Steps a second on a batched simulator: a bare loop beside feint's loop, its Python function and its command.

python platform/benchmarks/batched.py [--victims FOLDER] [--env ID ...] [--attacks random fgsm] [--batches 16 256 4096]
python platform/benchmarks/batched.py --growth

The bare loop has the simulator's own batched step, the policy's layers in plain torch, and the attack in three lines.
It keeps no totals, and its episodes restart by themselves. Every side plays on one core, and is timed by CPU seconds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pandas as pd
import torch
from ruamel.yaml import YAML
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

import feint
from feint.attacks import NamedAttack
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.victims import load_policy
from policies import source_of

EPS = 0.02
VECTOR = f"{Path(__file__).with_name('vectors.py')}:cartpole"
POLICIES = {
    VECTOR: "sb3/ppo/CartPole-v1",
    "gymnax/CartPole-v1": "sb3/ppo/CartPole-v1",
    "gymnax/Acrobot-v1": "sb3/ppo/Acrobot-v1",
}
Network = Callable[[Tensor], Tensor]
_TURNS = 3
_BARE_STEPS = 400


class Case(NamedTuple):
    policy: str
    env: str
    attack: str
    batch: int


def bare_simulator(env: str, rows: int) -> tuple[Any, Callable[[np.ndarray], Any]]:
    """Its first observations, and a function from actions to the next ones."""
    if env == VECTOR:
        vector = gymnasium.make_vec("CartPole-v1", rows)
        return vector.reset(seed=0)[0], lambda actions: vector.step(actions)[0]
    import gymnax
    import jax

    task, params = gymnax.make(env.removeprefix("gymnax/"))

    @jax.jit
    def advance(key: Any, state: Any, actions: Any) -> Any:
        key, now = jax.random.split(key)
        seen, state, *rest = jax.vmap(task.step, (0, 0, 0, None))(jax.random.split(now, rows), state, actions, params)
        return key, state, seen, rest

    key = jax.random.key(0)
    first, state = jax.vmap(task.reset, (0, None))(jax.random.split(key, rows), params)

    def step(actions: np.ndarray) -> np.ndarray:
        nonlocal key, state
        key, state, seen, _ = advance(key, state, actions)
        return np.array(seen)

    step(np.zeros(rows, int))
    return np.array(first), step


def bare_network(case: Case) -> Network:
    policy: Any = load_policy(case.policy, Recipe.parse(case.env))[0]
    layers = {name: layer for name, layer in policy.named_modules() if name.endswith(("policy_net", "action_net"))}
    network = nn.Sequential(*layers.values())
    return (lambda seen: network(policy.normalizer(seen).float())) if policy.normalizer else network


def bare_attack(network: Network, seen: Tensor, attack: str) -> Tensor:
    if attack == "none":
        return seen
    if attack == "random":
        return seen + EPS * (torch.rand_like(seen) - 0.5).sign()
    with torch.enable_grad():
        best, second = network(seen.requires_grad_()).topk(2).values.unbind(-1)
        return seen.detach() + EPS * torch.autograd.grad((second - best).sum(), seen)[0].sign()


@torch.no_grad()
def bare_seconds(case: Case, network: Network) -> float:
    """For one step of one episode."""
    seen, step = bare_simulator(case.env, case.batch)
    start = time.process_time()
    for _ in range(_BARE_STEPS):
        seen = step(network(bare_attack(network, torch.from_numpy(seen), case.attack)).argmax(-1).numpy())
    return (time.process_time() - start) / (_BARE_STEPS * case.batch)


def loop_seconds(case: Case) -> float:
    """The same for whole episodes in feint's loop, with the making of the simulator and each episode's totals."""
    policy = load_policy(case.policy, Recipe.parse(case.env))[0]
    start = time.process_time()
    stepper = Stepper(policy, Threat(norm="linf", eps=EPS), max_steps=500)
    attack: Any = NamedAttack(case.attack).attack
    episodes = play(stepper, attack, range(case.batch))
    return (time.process_time() - start) / sum(episode["length"] for episode in episodes)


def suite_of(case: Case, episodes: int) -> dict[str, Any]:
    return {
        "name": "batched",
        "victims": {"victim": {"load": case.policy, "env": case.env}},
        "threats": [{"norm": "linf", "eps": EPS}],
        "attacks": [case.attack],
        "episodes": episodes,
        "batch": case.batch,
    }


def steps_in(folder: str) -> int:
    return int(pd.read_csv(Path(folder) / "episodes.csv", usecols=["length"])["length"].sum())


def python_seconds(case: Case, episodes: int) -> float:
    """For one step of a whole run, with its clean cell, its store and its report."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        feint.run(suite_of(case, episodes), out=folder, workers=0, quiet=True)
        return (time.process_time() - start) / steps_in(folder)


def command(case: Case, episodes: int) -> tuple[float, int, float]:
    """The CPU seconds of all its processes, the steps that it played, and the largest process's megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        suite, out = Path(folder) / "suite.yaml", f"{folder}/run"
        YAML().dump(suite_of(case, episodes), suite)
        words = [sys.executable, "-m", "feint", "run", str(suite), "--out", out, "--workers", "0"]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, words
        return usage.ru_utime + usage.ru_stime, steps_in(out), usage.ru_maxrss / 1024


def rates(case: Case, shards: int, whole_runs: bool) -> str:
    network = bare_network(case)
    loop_seconds(case)
    clean = case._replace(attack="none")
    turns = [(bare_seconds(clean, network), bare_seconds(case, network), loop_seconds(case)) for _ in range(_TURNS)]
    unattacked, bare, loop = map(median, zip(*turns, strict=True))
    cells = [f"{1 / unattacked:,.0f}", f"{1 / bare:,.0f}", f"{1 / loop:,.0f} ({bare / loop:.0%})"]
    if whole_runs:
        seconds, steps, _ = command(case, shards * case.batch)
        half_attacked = (unattacked + bare) / 2
        for run in (python_seconds(case, shards * case.batch), seconds / steps):
            cells.append(f"{1 / run:,.0f} ({half_attacked / run:.0%})")
    return " | ".join([Path(case.env).name if case.env == VECTOR else case.env, case.attack, str(case.batch), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--victims", type=Path, help="a folder of copies of the zoo's policies")
    parser.add_argument("--env", nargs="+", default=list(POLICIES), choices=["vector", *POLICIES])
    parser.add_argument("--attacks", nargs="+", default=["random", "fgsm"], choices=["random", "fgsm"])
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 256, 1024, 4096])
    parser.add_argument("--shards", type=int, default=8, help="batches in each cell of a whole run")
    parser.add_argument("--loop-only", action="store_true", help="leave the whole runs out")
    parser.add_argument("--growth", action="store_true", help="time the command on ten times the episodes instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    envs = [VECTOR if env == "vector" else env for env in options.env]
    if options.growth:
        case = Case(source_of(POLICIES[envs[0]], options.victims), envs[0], "random", 1024)
        for episodes in (4096, 40960):
            seconds, _, megabytes = command(case, episodes)
            print(f"| {episodes:,} | {seconds:.1f} s | {megabytes:.0f} MB |", flush=True)
        return
    print("| Simulator | Attack | Batch | Bare, no attack | Bare | feint's loop | From Python | By the command |")
    for env in envs:
        for attack in options.attacks:
            for batch in options.batches:
                case = Case(source_of(POLICIES[env], options.victims), env, attack, batch)
                print(f"| {rates(case, options.shards, not options.loop_only)} |", flush=True)


if __name__ == "__main__":
    main()
