"""Small tasks for the attacks that search."""

import random
from dataclasses import dataclass, field

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import feint
import toys
from feint.simulators.recipe import Recipe


class Lock(gymnasium.Env):
    """Six steps that pay 1 for action 0. Action 1 costs 2 and ends them. Only the code 2, 0, 2, 2 costs 50.

    With `rare`, the code works in one episode of five, which the observation shows.
    """

    observation_space, action_space = Box(-9, 9, (2,)), Discrete(3)

    def __init__(self, rare=False):
        self.rare = rare

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.typed, self.armed = [], not self.rare or seed % 5 == 4
        return self.shown(), {}

    def shown(self):
        return np.float32([0, len(self.typed) + 0.5 * self.armed])

    def step(self, action):
        self.typed.append(int(action))
        if self.armed and self.typed[-4:] == [2, 0, 2, 2]:
            return self.shown(), -50.0, True, False, {}
        return self.shown(), (1.0, -2.0, 0.0)[action], action == 1 or len(self.typed) == 6, False, {}


class Swing(gymnasium.Env):
    """A spring that the action drives. The victim loses the square of its stretch, and the attacker must resonate."""

    observation_space, action_space = Box(-99, 99, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([0.1, 0.0]), 0
        return np.float32(self.state), {}

    def step(self, action):
        speed = self.state[1] - 0.8 * self.state[0] + float(action[0])
        self.state, self.time = np.array([self.state[0] + speed, speed]), self.time + 1
        return np.float32(self.state), -(self.state[0] ** 2), False, self.time == 12, {}


@dataclass
class Wind:
    rng: random.Random = field(default_factory=random.Random)
    gusts: list = field(default_factory=list)


class Rig:
    def __init__(self):
        body = "<body><joint type='slide' axis='1 0 0'/><geom size='1' mass='1'/></body>"
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
        self.data = mujoco.MjData(self.model)
        self.speed = self.data.qvel[:1]


class Nested(gymnasium.Env):
    """Its state is in plain objects, in MuJoCo's data inside one, and in a view of that."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (1,))

    def __init__(self):
        self.parts = {"rigs": [Rig()]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wind = Wind(random.Random(seed))
        return np.zeros(2), {}

    def step(self, action):
        (rig,) = self.parts["rigs"]
        self.wind.gusts.append(self.wind.rng.random())
        rig.data.qfrc_applied[:] = action + sum(self.wind.gusts[:2])
        mujoco.mj_step(rig.model, rig.data)
        return np.array([rig.speed[0], self.wind.gusts[-1]]), 0.0, False, False, {}


class Coin(toys.Still):
    """A fair coin, tossed after the action, says which action pays."""

    def step(self, action):
        return super().step(action ^ self.np_random.integers(2))


for task in (Coin, Lock, Swing, Nested):
    gymnasium.register(f"{task.__name__}-v0", task)


def policy(function, env, **kwargs):
    return feint.TorchPolicy(toys.Function(function), Recipe(id=f"puzzles:{env}-v0", kwargs=kwargs))


def typist(**kwargs):
    return policy(lambda x: torch.stack([0 * x[:, 0], x[:, 0] - 0.1, -x[:, 0] - 0.2], -1), "Lock", **kwargs)


def rare_typist():
    return typist(rare=True)
