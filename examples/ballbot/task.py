"""A robot that balances on a ball, as an rsl_rl task. docs/rsl-rl.md trains a policy for it and audits that."""

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

STEP = 0.05
"""Seconds."""
GRAVITY, MOTOR, GUSTS = 10.0, 4.0, 0.5
"""In rad/s². The motors cannot bring it back from a lean of more than 0.41 rad."""
FALLEN = 0.5
"""Radians."""


class Ballbot(VecEnv):
    """Each robot must hold the lean that it is told, on two axes, for three seconds.

    The group `policy` has its lean (rad) and the rate of that, and `command` the lean that is wanted.
    """

    num_actions = 2
    max_episode_length = 60

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device, self.cfg = num_envs, device, {}
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.lean, self.rate, self.command = torch.zeros(3, num_envs, 2, device=device)
        self.restart(torch.ones(num_envs, dtype=torch.bool, device=device))

    def restart(self, rows):
        for state, reach in ((self.lean, 0.1), (self.rate, 0.1), (self.command, 0.2)):
            state.copy_(torch.where(rows[:, None], reach * (2 * torch.rand_like(state) - 1), state))
        self.episode_length_buf *= ~rows

    def get_observations(self):
        groups = {"policy": torch.cat([self.lean, self.rate], -1), "command": self.command.clone()}
        return TensorDict(groups, batch_size=[self.num_envs])

    def step(self, actions):
        torque = MOTOR * actions.clamp(-1, 1) + GUSTS * torch.randn_like(self.rate)
        self.rate += STEP * (GRAVITY * self.lean.sin() + torque)
        self.lean += STEP * self.rate
        self.episode_length_buf += 1
        error = (self.lean - self.command).norm(dim=-1)
        fell = self.lean.abs().amax(-1) > FALLEN
        timed_out = (self.episode_length_buf >= self.max_episode_length) & ~fell
        extras = {"time_outs": timed_out, "is_success": ~fell, "error": error, "log": {"/error": error.mean()}}
        self.restart(fell | timed_out)
        return self.get_observations(), 1 - error, fell | timed_out, extras


def make(num_envs, device="cpu"):
    return Ballbot(num_envs, device)
