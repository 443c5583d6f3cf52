"""Steps a second under `pgd` on a Brax or Playground task, beside the machine's limit.

python platform/benchmarks/functional.py [--env ID ...] [--batches 16 256 4096] [--device cuda]

The limit is the library's own step, under `jit` and `vmap`, plus the passes that PGD needs of the network in plain
torch: one gradient for each iteration, the clean action and the attacked one. The two are timed apart. feint's side
plays episodes from their reset, and keeps their totals. On a CPU both use one core, and are timed by CPU seconds.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import jax
import numpy as np
import torch
from brax import envs
from mujoco_playground import registry
from torch import nn

import feint
from feint.attacks import NamedAttack
from feint.base.devices import computing_on, on_gpu
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.threat import Threat

_ITERATIONS = 10
_TURNS = 3


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    clock = time.perf_counter if on_gpu() else time.process_time
    start = clock()
    result = work()
    if on_gpu():
        torch.cuda.synchronize()
    return clock() - start, result


def network_for(name: str) -> nn.Module:
    """Untrained, in the shape that Brax's PPO gives an actor unless told otherwise."""
    torch.manual_seed(0)
    inputs, outputs = (int(np.prod(space.shape or ())) for space in spaces_of(Recipe(id=name)))
    hidden = [layer for size in (inputs, 32, 32, 32) for layer in (nn.Linear(size, 32), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(32, outputs), nn.Tanh()).requires_grad_(False)


class Limit:
    def __init__(self, name: str, network: nn.Module) -> None:
        family, task = name.split("/")
        env = envs.get_environment(task) if family == "brax" else registry.load(task, config_overrides={"impl": "jax"})
        self._reset, self._step = jax.jit(jax.vmap(env.reset)), jax.jit(jax.vmap(env.step))
        self._network = network

    def seconds(self, batch: int, steps: int) -> tuple[float, float]:
        """Of the simulator and of the network, for one step of one episode. The network chooses the actions."""
        state = self._reset(jax.random.split(jax.random.PRNGKey(0), batch))
        # A weakly typed leaf would make the second step compile again.
        state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)
        simulating = 0.0
        for _ in range(steps):
            seen = torch.as_tensor(np.array(state.obs))
            actions = jax.device_put(self._network(seen).numpy(force=True))
            spent, state = timed(partial(self._stepped, state, actions))
            simulating += spent
        passing = sum(timed(partial(self._passes, seen))[0] for _ in range(steps))
        return simulating / (steps * batch), passing / (steps * batch)

    def _stepped(self, state: Any, actions: Any) -> Any:
        state = self._step(state, actions)
        state.obs.block_until_ready()
        return state

    def _passes(self, seen: torch.Tensor) -> None:
        self._network(seen)
        inputs = seen.clone().requires_grad_()
        for _ in range(_ITERATIONS):
            torch.autograd.grad(self._network(inputs).sum(), inputs)
        self._network(seen)


def feints_seconds(policy: Any, batch: int, steps: int) -> tuple[float, int]:
    """For one step of one episode; and the mean length of an episode."""
    stepper = Stepper(policy, Threat(norm="linf", eps=0.05), max_steps=steps)
    attack: Any = NamedAttack({"pgd": {"steps": _ITERATIONS}}).attack
    spent, episodes = timed(lambda: play(stepper, attack, range(batch)))
    played = sum(episode["length"] for episode in episodes)
    return spent / played, played // batch


def compare(name: str, batches: list[int], seconds: float) -> None:
    network = network_for(name)
    limit, policy = Limit(name, network), feint.TorchPolicy(network, name)
    for batch in batches:
        # Each side compiles in its first call.
        limit.seconds(batch, 2)
        steps = max(10, int(seconds / (batch * sum(limit.seconds(batch, 2)))))
        length = feints_seconds(policy, batch, steps)[1]
        turns = [(*limit.seconds(batch, length), feints_seconds(policy, batch, steps)[0]) for _ in range(_TURNS)]
        simulator, passes, ours = map(median, zip(*turns, strict=True))
        least = simulator + passes
        cells = f"{1e6 * simulator:.1f} | {1e6 * passes:.1f} | {1 / least:,.0f} | {1 / ours:,.0f} | {least / ours:.0%}"
        print(f"| `{name}` | {batch:,} | {length:,} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", nargs="+", default=["brax/halfcheetah", "brax/hopper", "playground/CartpoleBalance"])
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 256, 4096])
    parser.add_argument("--seconds", type=float, default=4, help="episodes are cut where the limit has taken this long")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    if options.device == "cpu":
        # XLA starts a thread for each core that the process may use.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        torch.set_num_threads(1)
        jax.config.update("jax_platforms", "cpu")
    print("| Task | Batch | Steps | Simulator, µs | Network, µs | Limit, steps/s | feint, steps/s | Share |")
    with computing_on(options.device):
        for name in options.env:
            compare(name, options.batches, options.seconds)


if __name__ == "__main__":
    main()
