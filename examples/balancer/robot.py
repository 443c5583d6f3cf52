"""A cart that balances a pole, and its controller. docs/datasheet-to-gate.md audits them."""

import torch
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv

REACH = 0.2
"""Metres from the middle of the track to each of its stops."""


class Balancer(InvertedPendulumEnv):
    """Sixty steps of MuJoCo's inverted pendulum on a short track. It fails if the pole leans by more than 0.2 rad.

    The observation is the cart's position (m), the pole's lean (rad), and the rates of the two.
    """

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.model.joint("slider").range = (-REACH, REACH)

    def step(self, action):
        observation, reward, fell, _, _ = super().step(action)
        timed_out = bool(self.data.time > 2.39)
        return observation, reward, fell, timed_out, {"is_success": not fell, "effort": float(action[0] ** 2)}


def controller() -> torch.nn.Module:
    gains = torch.nn.Linear(4, 1, bias=False)
    gains.weight.data = torch.tensor([[1.5, 6.0, 1.2, 1.2]])
    return gains
