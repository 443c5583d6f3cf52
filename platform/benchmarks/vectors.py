"""A vector environment for `batched.py`, as a user would give it."""

import gymnasium


def cartpole(num_envs: int) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec("CartPole-v1", num_envs)
