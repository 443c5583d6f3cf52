"""Several episodes stepped together, each in an environment of its own."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import on_host
from feint.base.seeds import Split, Stream
from feint.base.trees import Tree, tree_map
from feint.simulators import make_env
from feint.simulators.recipe import Recipe
from feint.simulators.saving import copy_state
from feint.simulators.team import WIN_FLAGS


class EnvStep(NamedTuple):
    observation: Tree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    won: list[bool | None]
    """What the environment itself says, where it does. A reward never stands for a win."""
    infos: Sequence[dict[str, Any]]


def batched(observations: Sequence[Any]) -> Tree:
    """Stack raw observations into new tensors. Pixels reach the device as bytes, and become floats there."""

    def stack(*arrays: Any) -> Tensor:
        tensor = torch.as_tensor(np.array(arrays))
        return tensor.float() if tensor.dtype == torch.uint8 else tensor

    return tree_map(stack, *observations)


def _won(info: dict[str, Any]) -> bool:
    return next(bool(np.all(info[flag])) for flag in WIN_FLAGS if flag in info)


class EnvBatch:
    """Nothing resets by itself: the caller drops the finished rows with `keep`."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._open = ExitStack()
        self._envs: list[gymnasium.Env] = []
        self._spare: list[gymnasium.Env] = []

    def reset(self, seeds: Sequence[int]) -> Tree:
        self.keep([])
        return self.join(seeds)

    def join(self, seeds: Sequence[int]) -> Tree:
        """More rows after those that are running. Returns their first observations."""
        first = []
        with on_host():
            for seed in seeds:
                self._envs.append(self._spare.pop() if self._spare else self._made())
                first.append(self._envs[-1].reset(seed=seed)[0])
        return batched(first)

    def restore(self, source: "EnvBatch", rows: Sequence[int], seeds: Sequence[int]) -> None:
        """Become copies of these rows of `source`, whose random draws from now on come from `seeds`."""
        self.keep([])
        with on_host():
            for row, seed in zip(rows, seeds, strict=True):
                self._envs.append(self._copy_of(source._envs[row], np.random.default_rng([Stream.COPY, seed])))

    def regroup(self, rows: Sequence[int]) -> None:
        """As `keep`, but a row may be named several times. Its copies will all meet the same random draws."""
        wanted = [self._envs[row] for row in rows]
        self.keep(sorted(set(rows)))
        unused = set(map(id, self._envs))
        self._envs = []
        with on_host():
            for env in wanted:
                self._envs.append(env if id(env) in unused else self._copy_of(env, None))
                unused.discard(id(env))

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

    def step(self, actions: Tensor) -> EnvStep:
        played = actions.numpy(force=True).astype(self._envs[0].action_space.dtype)
        heartbeat.beat()
        with on_host():
            steps = [env.step(action) for env, action in zip(self._envs, played, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        reward = np.array(rewards, np.float64).reshape(len(steps))
        won = [_won(info) if info and not info.keys().isdisjoint(WIN_FLAGS) else None for info in infos]
        ended = np.array(terminated, bool), np.array(truncated, bool)
        return EnvStep(batched(observations), reward, *ended, won, infos)

    def keep(self, rows: Sequence[int]) -> None:
        kept = set(rows)
        self._spare += [env for row, env in enumerate(self._envs) if row not in kept]
        self._envs = [self._envs[row] for row in rows]

    def close(self) -> None:
        self._envs = []
        self._spare = []
        self._open.close()
