"""A batched simulator as a Gymnasium vector environment, for a library's learner."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array
from torch import Tensor

from feint.base.errors import InputError
from feint.base.seeds import MAX_SEED, Split
from feint.base.trees import Tree, tree_map
from feint.simulators.protocol import Batched


class SimulatorEnvs(VectorEnv):
    """The step after an episode's last one gives the first observation of the next, as RLlib expects.

    A simulator of a fixed size cannot hold a row back for that step. Its next episode plays it, unseen by the learner.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, backend: Batched, count: int, observations: gymnasium.Space) -> None:
        """`observations` is the space of one row, with the dtypes that the learner wants."""
        self._simulator = backend.open()
        if count > (backend.size or count):
            raise InputError(f"the simulator has {backend.size} rows; set `envs_per_runner` to at most that")
        self.num_envs = count
        self.single_observation_space = observations
        self.single_action_space = backend.actions
        self.observation_space = batch_space(observations, count)
        self.action_space = batch_space(backend.actions, count)
        self._can_wait = backend.size is None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        super().reset(seed=seed)
        self._simulator.keep([])
        self._env_of_row = np.zeros(0, int)
        self._restarting = np.zeros(self.num_envs, bool)
        seen = create_empty_array(self.single_observation_space, self.num_envs)
        envs = np.arange(self.num_envs)
        _fill(seen, envs, self._join(envs))
        return seen, {}

    def step(self, actions: Any) -> tuple[Tree, Any, Any, Any, dict]:
        seen = create_empty_array(self.single_observation_space, self.num_envs)
        reward = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        if len(playing := self._env_of_row):
            outcome = self._simulator.step(torch.as_tensor(np.asarray(actions)[playing]))
            _fill(seen, playing, outcome.observation)
            counts = ~self._restarting[playing]
            reward[playing] = outcome.reward * counts
            terminated[playing] = outcome.terminated & counts
            truncated[playing] = outcome.truncated & counts
            if (over := outcome.terminated | outcome.truncated).any():
                self._simulator.keep(np.flatnonzero(~over))
                self._env_of_row = playing[~over]
        ended = terminated | truncated
        absent = np.ones(self.num_envs, bool)
        absent[self._env_of_row] = False
        if len(envs := np.flatnonzero(absent & ~ended if self._can_wait else absent)):
            _fill(seen, envs, self._join(envs), where=~ended[envs])
        self._restarting = ended
        return seen, reward, terminated, truncated, {}

    def close_extras(self, **keywords: Any) -> None:
        self._simulator.close()

    def _join(self, envs: np.ndarray) -> Tree:
        self._env_of_row = np.append(self._env_of_row, envs)
        return self._simulator.join((Split.FIT + self.np_random.integers(MAX_SEED, size=len(envs))).tolist())


def _fill(seen: Tree, envs: np.ndarray, rows: Tree, where: np.ndarray | slice = np.s_[:]) -> None:
    def write(array: np.ndarray, values: Tensor) -> None:
        array[envs[where]] = values.numpy(force=True)[where]

    tree_map(write, seen, rows)
