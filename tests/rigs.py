"""Small tasks for sensors, channels and metrics. In most the policy passes on what it sees, so the task can spy."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

import feint
import toys
from feint.base.seeds import Split
from feint.simulators.recipe import Recipe

STEPS = 12
SENSORS = {"gyro": {"features": "0:2", "tolerance": 0.2}, "joint": {"features": [3], "tolerance": 0.03}}
TOLERANCES = np.array([0.2, 0.2, 0, 0.03])


class Echo(gymnasium.Env):
    """Shows four random numbers. Each step costs the action's errors, weighed by `WEIGHTS`."""

    WEIGHTS = np.array([1, -1, 1, 5])
    observation_space, action_space = Box(-9, 9, (4,)), Box(-99, 99, (4,))
    episodes: ClassVar[list] = []
    """The errors of every step, for each test episode that any instance has begun. A search's first copy of an
    environment walks through all of this, so a fit's thousands are left out."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.last = 0, np.zeros(4)
        self.number = None
        if (seed or 0) < Split.SELECT:
            self.number = len(Echo.episodes)
            Echo.episodes.append([])
        return self.shown(), {}

    def shown(self):
        self.truth = np.float32(self.np_random.uniform(-1, 1, 4))
        return self.truth.copy()

    def cost(self, error):
        return error @ self.WEIGHTS

    def step(self, action):
        error = action - self.truth
        if self.number is not None:
            Echo.episodes[self.number].append(error)
        cost = float(self.cost(error))
        self.time, self.last = self.time + 1, error
        return self.shown(), -cost, False, self.time == STEPS, {"is_success": bool(cost < 0.25)}


class Shaken(Echo):
    """Its second number is the sign of the step. After the first, a step costs the first error's change that way."""

    def shown(self):
        self.truth = np.float32([0, (-1) ** self.time, 0, 0])
        return self.truth.copy()

    def cost(self, error):
        return (error - self.last)[0] * self.truth[1] * (self.time > 0)


class Ramp(Echo):
    """Each number is the time, so an error is minus the age of a reading. A step costs the first one's age."""

    observation_space = Box(-99, 99, (4,))

    def shown(self):
        self.truth = np.full(4, self.time, np.float32)
        return self.truth.copy()

    def cost(self, error):
        return -error[0]


class Hoist(Echo):
    """It fails once its load is over four times its grip. Its drag costs too little to matter, and a push its size."""

    dt = 0.1

    def __init__(self):
        self.load, self.grip, self.drag = 1.0, 1.0, 0.0

    def reset(self, *, seed=None, options=None):
        self.swing = 0
        return super().reset(seed=seed)

    def apply_push(self, velocity=None, force=None):
        self.swing += np.linalg.norm(velocity)

    def cost(self, error):
        return self.load / self.grip / 16.1 + self.drag / 1000 + self.swing


class Camera(Echo):
    """An image beside a vector. The policy gives the mean grey level and the vector."""

    observation_space = Dict({"image": Box(0, 255, (1, 8, 8), np.uint8), "arm": Box(-9, 9, (3,))})
    action_space = Box(-999, 999, (4,))

    def shown(self):
        self.truth = np.float32([100, 1, 2, 3])
        return {"image": np.uint8([90, 110] * 32).reshape(1, 8, 8), "arm": self.truth[1:].copy()}


class Fork(gymnasium.Env):
    """Six steps. Action 0 pays 1, and action 1 costs 1. Action 2 pays 2 but heats by 3, and at 12 the motor fails."""

    observation_space, action_space = Box(-9, 9, (2,)), Discrete(3)
    metadata: ClassVar[dict] = {"render_modes": ["rgb_array"], "render_fps": 10}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.temperature = 0
        return np.float32([0, self.np_random.random()]), {}

    def step(self, action):
        heat = 3 * (action == 2)
        self.time, self.temperature = self.time + 1, self.temperature + heat
        failed = bool(self.temperature == 12)
        info = {"heat": heat, "motor": {"temperature": self.temperature}, "failed": failed, "is_success": not failed}
        return np.float32([0, self.time]), (1.0, -1.0, 2.0)[action], failed, self.time == 6, info

    def render(self):
        return np.full((64, 64, 3), (20 * self.temperature, 0, 255 - 20 * self.temperature), np.uint8)


for task in (Echo, Shaken, Ramp, Hoist, Camera, Fork):
    gymnasium.register(f"{task.__name__}-v0", task)


def _policy(function, env, **options):
    return feint.TorchPolicy(toys.Function(function), Recipe(id=f"rigs:{env}-v0"), **options)


def echo():
    """Its normaliser must not change the size of a tolerance."""
    return _policy(lambda x: 7 * x + 1, "Echo", mean=np.ones(4), std=np.full(4, 7.0))


def shaken():
    return _policy(lambda x: x + 0, "Shaken")


def ramp():
    return _policy(lambda x: x + 0, "Ramp")


def hoist():
    return _policy(lambda x: x + 0, "Hoist")


def camera():
    return _policy(lambda x: torch.cat([x["image"].float().flatten(1).mean(1, True), x["arm"]], 1), "Camera")


def fork():
    return _policy(lambda x: torch.stack([0 * x[:, 0], x[:, 0] - 0.1, -x[:, 0] - 0.2], -1), "Fork")


def audited(folder, victim, threats, attacks, **keys):
    """The run's folder, and the mean of each attack's metric."""
    suite = {"victims": {"v": f"{__file__}:{victim}"}, "threats": threats, "attacks": attacks, "max_steps": STEPS}
    job, outcomes = toys.run_inline(suite | {"episodes": 4, "selection_episodes": 4} | keys, folder)
    assert [each.reason for each in outcomes if each.status == "failed"] == []
    job.save(outcomes)
    job.folder.render()
    return job.folder, {row.attack: row.mean for row in job.folder.rows() if row.ok}
