"""A cart that balances a pole, and its controller. docs/datasheet-to-gate.md audits them."""

import torch
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv


class Balancer(InvertedPendulumEnv):
    """Ten seconds of MuJoCo's inverted pendulum. It fails if the pole leans by more than 0.2 rad.

    The observation is the cart's position (m), the pole's lean (rad), and the rates of the two.
    """

    def step(self, action):
        observation, reward, fell, _, _ = super().step(action)
        timed_out = bool(self.data.time > 9.99)
        return observation, reward, fell, timed_out, {"is_success": not fell, "effort": float(action[0] ** 2)}


def controller() -> torch.nn.Module:
    gains = torch.nn.Linear(4, 1, bias=False)
    gains.weight.data = torch.tensor([[0.3, 6.0, 0.5, 0.9]])
    return gains
