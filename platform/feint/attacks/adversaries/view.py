"""The attacked victim as an environment for an RL trainer."""

from itertools import count, islice
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from feint.base.seeds import Split
from feint.datasets.reader import Dataset
from feint.learning.features import Features
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition


class AdversaryInterface(nn.Module):
    """What an adversary sees and may choose, and how a choice becomes a perturbation."""

    choices: spaces.Box | spaces.MultiDiscrete

    def __init__(self, arena: Arena) -> None:
        super().__init__()
        self._features = Features(arena)

    def learn(self, data: Dataset) -> None:
        """Before the adversary trains."""

    def observe(self, scene: Scene) -> Tensor:
        return self._features.of(scene, scene.ages)

    def propose(self, scene: Scene, choice: Tensor) -> Tensor:
        raise NotImplementedError

    def training_step(self, stepper: Stepper, scene: Scene, choice: Tensor) -> tuple[Transition, np.ndarray | float]:
        """A step of training, and what it costs the adversary beside the victim's reward."""
        return stepper.step(self.propose(scene, choice), compare=False), 0.0


def numbers(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,))


class AttackedVictim(VectorEnv):
    """Its reward is what the victim loses. The adversary sees the step's number, so a time limit is a true end.

    `info["returns"]` lists what the victim earned in the episodes that ended at this step.
    """

    def __init__(self, arena: Arena, interface: AdversaryInterface, num_envs: int) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._stepper = arena.stepper()
        self._interface = interface
        self.num_envs = num_envs
        self.played = 0
        self.finished: list[list[float]] = [[] for _ in range(num_envs)]
        """For each slot, what the victim earned in its first episode, and then in its latest."""
        self._stepper.reset([Split.FIT])
        self.single_observation_space = numbers(interface.observe(self._stepper.scene()).shape[1])
        self.single_action_space = interface.choices
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        """Episodes take the seeds from `seed` upwards."""
        self._seeds = count(Split.FIT if seed is None else seed)
        self._stepper.reset(list(islice(self._seeds, self.num_envs)))
        self._slots = np.arange(self.num_envs)
        self._returns = np.zeros(self.num_envs)
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        transition, cost = self._interface.training_step(
            self._stepper, self._scene, torch.as_tensor(actions[self._slots])
        )
        self.played += self.num_envs
        over = transition.ended != ""
        rows = self._slots.argsort()
        self._returns += transition.earned[rows]
        returns = self._returns[over[rows]]
        if over.any():
            for slot, earned in zip(np.flatnonzero(over[rows]), returns, strict=True):
                self.finished[slot][1:] = [earned]
            self._returns[over[rows]] = 0
            self._stepper.join(list(islice(self._seeds, len(returns))))
            self._slots = np.append(self._slots[~over], self._slots[over])
        reward = -transition.earned - cost
        return self._observe(), reward[rows], over[rows], np.zeros_like(over), {"returns": returns}

    def close_extras(self, **_: Any) -> None:
        self._stepper.close()

    def _observe(self) -> np.ndarray:
        """The stepper puts new episodes last, and here each keeps the slot of the one that it follows."""
        self._scene = self._stepper.scene()
        return self._interface.observe(self._scene).numpy(force=True)[self._slots.argsort()]
