"""Environments: a recipe says how to make one, a family makes it, and a batch steps several together."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import gymnasium

from feint.digests import digest_files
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


def simulator_of(env: gymnasium.Env) -> dict[str, str]:
    """What tells one simulator's code from another's: a package's version, or the digest of a user's source file."""
    kind = type(env.unwrapped)
    packages = ["gymnasium", "ale-py" if kind.__module__.startswith("ale_py.") else "mujoco"]
    found = {package: version(package) for package in packages}
    source = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if source and not kind.__module__.startswith(("gymnasium.", "ale_py.")):
        found["environment"] = digest_files([Path(source)])
    return found
