"""The simulator that is a list of Gymnasium environments, with one for each row."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import Rows, on_host, to_host
from feint.base.seeds import Split, Stream
from feint.base.trees import Tree, tree_map
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.infos import ByRow
from feint.simulators.protocol import Fetch, Outcome, Push, Simulator
from feint.simulators.recipe import Recipe
from feint.simulators.saving import copy_state


def open_simulator(recipe: Recipe) -> Simulator:
    """A wrapper is written for one environment, so under wrappers each row has a batched simulator to itself."""
    backend = None if recipe.wrappers else batched_of(recipe)
    return backend.open() if backend else EnvBatch(recipe)


def batched(observations: Sequence[Any]) -> Tree:
    """Stack raw observations into new tensors. Pixels reach the device as bytes, and become floats there."""

    def stack(*arrays: Any) -> Tensor:
        tensor = torch.as_tensor(np.array(arrays))
        return tensor.float() if tensor.dtype == torch.uint8 else tensor

    return tree_map(stack, *observations)


class EnvBatch(Simulator):
    """An environment whose row is dropped is kept for a later one, since making one may be slow."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._open = ExitStack()
        self._envs: list[gymnasium.Env] = []
        self._spare: list[gymnasium.Env] = []
        self._pushers: dict[Push, Any] = {}
        self._pushes: list[tuple[Any, np.ndarray]] = []
        """Of the next step."""

    def join(self, seeds: Sequence[int]) -> Tree:
        first = []
        with on_host():
            for seed in seeds:
                self._envs.append(self._spare.pop() if self._spare else self._made())
                first.append(self._envs[-1].reset(seed=seed)[0])
        return batched(first)

    def restore(self, source: Self, rows: Rows, seeds: Sequence[int]) -> None:
        self.keep([])
        with on_host():
            for row, seed in zip(rows, seeds, strict=True):
                self._envs.append(self._copy_of(source._envs[row], np.random.default_rng([Stream.COPY, seed])))

    def keep(self, rows: Rows) -> None:
        before, unused = self._envs, set(rows)
        self._spare += [env for row, env in enumerate(before) if row not in unused]
        self._envs = []
        with on_host():
            for row in rows:
                self._envs.append(before[row] if row in unused else self._copy_of(before[row], None))
                unused.discard(row)

    def change(self, function: Callable[..., None], rows: Sequence[int], *values: np.ndarray) -> None:
        with on_host():
            for row, *own in zip(rows, *values, strict=True):
                function(self._envs[row], *own)

    def push(self, push: Push, amounts: np.ndarray) -> None:
        # It imports MuJoCo, which most environments do without.
        from feint.simulators.pushes import pusher_for

        if push not in self._pushers:
            self._pushers[push] = pusher_for(self._recipe, push)
        self._pushes.append((self._pushers[push], amounts))

    def _pushed_step(self, row: int, action: np.ndarray) -> tuple[Any, ...]:
        with ExitStack() as pushes:
            for pusher, amounts in self._pushes:
                if amounts[row].any():
                    pushes.enter_context(pusher.around_step(self._envs[row], amounts[row]))
            return self._envs[row].step(action)

    def _copy_of(self, source: gymnasium.Env, draws: np.random.Generator | None) -> gymnasium.Env:
        if self._spare:
            env = self._spare.pop()
        else:
            env = self._made()
            env.reset(seed=int(Split.FIT))
        copy_state(source, env, draws)
        return env

    def _made(self) -> gymnasium.Env:
        heartbeat.beat()
        return self._open.enter_context(make_env(self._recipe))

    def step(self, actions: Tensor, fetch: Fetch = to_host) -> Outcome:
        played = fetch(actions).numpy(force=True).astype(self._envs[0].action_space.dtype)
        heartbeat.beat()
        with on_host():
            if self._pushes:
                steps = [self._pushed_step(row, action) for row, action in enumerate(played)]
                self._pushes = []
            else:
                steps = [env.step(action) for env, action in zip(self._envs, played, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        reward = np.array(rewards, np.float64).reshape(len(steps))
        reported = ByRow(infos)
        ended = np.array(terminated, bool), np.array(truncated, bool)
        return Outcome(batched(observations), reward, *ended, reported.won(), reported)

    def close(self) -> None:
        self._envs = []
        self._spare = []
        self._open.close()
