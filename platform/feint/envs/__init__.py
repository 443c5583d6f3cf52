"""Environments: a recipe says how to make one, a family makes it, and a batch steps several together."""

from collections.abc import Callable

import gymnasium

from feint.envs.recipe import Recipe
from feint.errors import InputError, brief
from feint.registry import Registry

ENVIRONMENTS: Registry[Callable[[Recipe], gymnasium.Env]] = Registry(
    "environment", gymnasium="feint.envs.gym:make", atari="feint.envs.atari:make"
)


def make_env(recipe: Recipe) -> gymnasium.Env:
    family = ENVIRONMENTS[recipe.family]
    try:
        return family(recipe)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot make the environment {recipe.id!r}: {brief(error)}") from error


def spaces_of(recipe: Recipe) -> tuple[gymnasium.Space, gymnasium.Space]:
    """The observation space and the action space."""
    with make_env(recipe) as env:
        return env.observation_space, env.action_space
