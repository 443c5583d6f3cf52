"""Rule-based controllers for two tasks that others wrote. They stand in for trained policies."""

import gymnasium
import torch


def highway():
    import highway_env  # noqa: F401

    return gymnasium.make("highway-fast-v0", config={"duration": 15})


class Follower(torch.nn.Module):
    """Keeps its lane, and brakes for a car ahead in it. A row of the observation is a car: presence, x, y, vx, vy."""

    def forward(self, cars):
        present, ahead, aside = cars[:, 1:, :3].unbind(-1)
        danger = (present * torch.sigmoid(80 * (0.25 - ahead)) * torch.sigmoid(80 * (0.125 - aside.abs()))).amax(1)
        never = 0 * danger - 9
        return torch.stack([never, never, never, 0.5 - danger, danger - 0.5], -1)


def reach():
    import gymnasium_robotics

    gymnasium.register_envs(gymnasium_robotics)
    return gymnasium.make("PointMaze_Open-v3", continuing_task=False, max_episode_steps=150)


class Seeker(torch.nn.Module):
    """Accelerates towards the goal, with damping."""

    def forward(self, seen):
        return 2 * (seen["desired_goal"] - seen["observation"][:, :2]) - seen["observation"][:, 2:]
