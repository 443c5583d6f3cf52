"""Gymnasium's `VectorEnv`."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from feint.base.trees import Tree, tree_map
from feint.simulators.backends import made_by
from feint.simulators.backends.slots import Bank, Slots
from feint.simulators.infos import ByKey
from feint.simulators.protocol import Batched, Fetch, Outcome
from feint.simulators.recipe import Recipe


class VectorBank(Bank):
    def __init__(self, env: VectorEnv) -> None:
        self.size = env.num_envs
        self._env = env
        self._actions = np.zeros(env.action_space.shape or (), env.action_space.dtype)

    def vacant(self, idle: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        return idle if len(idle) == len(seeds) == self.size else idle[:0]

    def begin(self, places: np.ndarray, seeds: Sequence[int]) -> Tree:
        return tree_map(lambda leaf: torch.as_tensor(leaf[places]), self._env.reset(seed=int(seeds[0]))[0])

    def step(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Outcome:
        self._actions[places] = fetch(actions).numpy(force=True)
        observation, reward, terminated, truncated, info = self._env.step(self._actions)
        infos = ByKey(info, self.size, places)
        seen = tree_map(lambda leaf: torch.as_tensor(leaf[places]), observation)
        return Outcome(seen, reward[places].astype(float), terminated[places], truncated[places], infos.won(), infos)

    def close(self) -> None:
        self._env.close()


def by_function(recipe: Recipe, made: VectorEnv) -> Batched:
    made.close()
    return Batched(
        open=lambda: Slots(lambda seeds: VectorBank(made_by(recipe, len(seeds), int(seeds[0])))),
        observations=made.single_observation_space,
        actions=made.single_action_space,
        limit=getattr(made, "max_episode_steps", None),
        packages=(),
        seeds_each_row=False,
        why_not_copied="a vector environment has no way to save an episode",
    )
