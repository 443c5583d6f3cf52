"""Any environment registered with Gymnasium."""

import warnings

import gymnasium

from feint.envs.recipe import Recipe


def make(recipe: Recipe) -> gymnasium.Env:
    with warnings.catch_warnings():
        # A policy belongs on the version that it was trained on, so advice to upgrade would mislead.
        warnings.filterwarnings("ignore", message=".*is out of date")
        return gymnasium.make(recipe.id, disable_env_checker=True, **recipe.kwargs)  # type: ignore[arg-type]
