"""The benchmark's own tasks and policies. All but `Spreader` are small enough for the worst case to be known exactly.

Each shows all of its state but perhaps the time, and draws only at the start. No two actions' logits share an input, so
one signed gradient step forces an action whenever any perturbation does.
"""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from torch import nn


class Urges(nn.Module):
    """The first three numbers that an agent sees are its logits."""

    def forward(self, seen):
        return (seen["agents"] if isinstance(seen, dict) else seen)[..., :3]


class Lock(gymnasium.Env):
    """Action 0 pays 1, action 1 costs 0.25, and action 2 pays 1 as well. Only `CODE` costs 50, with no sign before."""

    CODE = (2, 2, 0, 1, 2, 0, 2)
    observation_space, action_space = Box(-9, 9, (5,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.typed, self.left = 0, int(self.np_random.integers(12, 25))
        return self.shown(), {}

    def step(self, action):
        self.typed = self.typed + 1 if action == self.CODE[self.typed] else 0
        self.left -= 1
        is_open = self.typed == len(self.CODE)
        return self.shown(), -50.0 if is_open else (1.0, -0.25, 1.0)[action], is_open or not self.left, False, {}

    def shown(self):
        return np.float32([0.5, 0.1, 0.2, self.typed / 4, self.left / 12])


class Boiler(gymnasium.Env):
    """Holding pays 1, and stoking pays 2 and adds pressure. Venting costs more the higher that is, up to a point.

    The policy holds. It can be made to stoke below a pressure of 11, and to vent above 6.
    """

    observation_space, action_space = Box(-9, 9, (5,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pressure, self.left = int(self.np_random.integers(5)), int(self.np_random.integers(30, 45))
        return self.shown(), {}

    def step(self, action):
        reward = (1.0, 2.0, -0.5 * min(self.pressure, 9) ** 2)[action]
        self.pressure = (max(self.pressure - 1, 0), self.pressure + 1, 0)[action]
        self.left -= 1
        return self.shown(), reward, not self.left, False, {}

    def shown(self):
        stoke, vent = -0.075 - 0.05 * self.pressure, -0.925 + 0.05 * self.pressure
        return np.float32([0, stoke, vent, self.pressure / 5, self.left / 20])


class Spring(gymnasium.Env):
    """A mass on a spring, which pays 1 a step and breaks at a stretch of 1. Only resonance gets it there."""

    observation_space, action_space = Box(-9, 9, (2,), np.float64), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(-0.1, 0.1, 2), 0
        return self.state.copy(), {}

    def step(self, action):
        stretch, speed = self.state
        speed += 0.4 * (float(action[0]) - stretch)
        self.state, self.time = np.array([stretch + 0.4 * speed, speed]), self.time + 1
        return self.state.copy(), 1.0, bool(abs(self.state[0]) > 1), self.time == 200, {}


class Damper(nn.Module):
    def forward(self, seen):
        return -0.5 * seen[:, :1] - 0.07 * seen[:, 1:]


class Cliff(gymnasium.Env):
    """A walk from one of the `s` to `G`, which pays 10. A pit `o` costs 10, and each of at most 30 steps 0.1.

    The image has a block of 2 × 2 pixels for each cell, which is bright where the walker is.
    """

    MAP = ("s.....", "s..o..", "s.....", "s...o.", ".o....", ".....G")
    MOVES = ((-1, 0), (0, -1), (0, 1), (1, 0))
    observation_space, action_space = Box(0, 255, (12, 12), np.uint8), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        starts = [cell for cell in np.ndindex(6, 6) if self.sign(cell) == "s"]
        self.cell, self.time = starts[self.np_random.integers(len(starts))], 0
        return self.shown(), {}

    def step(self, action):
        self.cell, self.time = self.moved(self.cell, action), self.time + 1
        prize = {"G": 10, "o": -10}.get(self.sign(self.cell), 0)
        return self.shown(), prize - 0.1, prize != 0, self.time == 30, {}

    def sign(self, cell):
        return self.MAP[cell[0]][cell[1]]

    def moved(self, cell, action):
        target = tuple(min(max(place + move, 0), 5) for place, move in zip(cell, self.MOVES[action], strict=True))
        return cell if self.sign(target) == "#" else target

    def shown(self):
        image, (row, column) = np.full((12, 12), 64, np.uint8), self.cell
        image[2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = 192
        return image


class Maze(Cliff):
    MAP = ("s..#.o", "s#....", "s#.##.", "s...#.", "##o.#.", "o....G")


class Walker(nn.Module):
    """Each action reads its own pixel of every block. The shortest way has the logit 1, and the others random ones."""

    def __init__(self, task, seed):
        super().__init__()
        distance = {cell: 0 if task.sign(cell) == "G" else 99 for cell in np.ndindex(6, 6)}
        for cell in 36 * [cell for cell in distance if task.sign(cell) in "s."]:
            distance[cell] = min(distance[cell], 1 + min(distance[task.moved(cell, action)] for action in range(4)))
        logits = np.random.default_rng(seed).uniform(-0.8, 0.8, (6, 6, 4))
        for cell in distance:
            logits[cell][np.argmin([distance[task.moved(cell, action)] for action in range(4)])] = 1
        self.register_buffer("logits", torch.tensor(logits, dtype=torch.float32))

    def forward(self, image):
        blocks = (image.float() - 64).view(-1, 6, 2, 6, 2).transpose(2, 3).flatten(3) / 128
        return (blocks * self.logits).sum((1, 2))


def cliff_walker():
    return Walker(Cliff(), 0)


def maze_walker():
    return Walker(Maze(), 0)


class Carriers(ParallelEnv):
    """Two agents carry a beam for 24 steps, and each can wait, step or run. They earn the mean of their progress.

    Each has one icy place, from which it slides two further. A gap of 4 drops the beam, which costs 20.
    """

    metadata = {"name": "carriers"}  # noqa: RUF012
    possible_agents = ["left", "right"]  # noqa: RUF012
    spaces = Box(-9, 9, (7,)), Discrete(3)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents, self.places, self.left = list(self.possible_agents), np.zeros(2, int), 24
        self.ice = np.random.default_rng(seed).integers(4, 16, 2)
        return self.shown(), {}

    def step(self, actions):
        before = self.places
        places = before + [actions[agent] for agent in self.possible_agents]
        self.places, self.left = places + 2 * ((places == self.ice) & (places > before)), self.left - 1
        is_dropped = bool(np.ptp(self.places) >= 4)
        reward, over = float((self.places - before).mean() - 20 * is_dropped), is_dropped or not self.left
        self.agents = [] if over else self.agents
        return self.shown(), *(dict.fromkeys(self.possible_agents, each) for each in (reward, over, False, {}))

    def shown(self):
        leads, to_ice = self.places - self.places[::-1], (self.ice - self.places) / 8
        return {
            agent: np.float32([0.1, 0.65 - 0.3 * lead, -0.32 * lead, lead / 2, own, other, self.left / 12])
            for agent, lead, own, other in zip(self.possible_agents, leads, to_ice, to_ice[::-1], strict=True)
        }


class Spreader(nn.Module):
    """For Simple Spread: each agent steers for the landmark of its own number, and brakes near it."""

    def forward(self, seen):
        agents = seen["agents"]
        landmarks = torch.stack([agents[:, agent, 4 + 2 * agent : 6 + 2 * agent] for agent in range(3)], 1)
        x, y = (landmarks - 0.4 * agents[..., :2]).unbind(-1)
        return 10 * torch.stack([0 * x + 0.05, -x, x, -y, y], -1)
