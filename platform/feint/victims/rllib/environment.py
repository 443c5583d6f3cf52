"""The environment that a checkpoint was trained in."""

from contextlib import suppress
from typing import Any

import gymnasium

from feint.base.errors import InputError
from feint.simulators import make_env
from feint.simulators.recipe import AtariRecipe, Recipe, in_ale, is_atari
from feint.simulators.retired import successor
from feint.victims.rllib.connectors import Connectors


def recipe_of(config: dict[str, Any], given: Recipe | None, space: Any, connectors: Connectors) -> Recipe:
    """`space` is what the module sees."""
    recipe = given or _saved_recipe(config)
    if recipe.atari is not None:
        return _atari_recipe(recipe, config["env_config"], space, connectors.stacks_frames)
    if connectors.stacks_frames:
        raise InputError("the FrameStacking connector is read for Atari only; give the game as `env` (--env)")
    with suppress(InputError):
        return _saved_recipe(config).overridden_by(given)
    return recipe


def _saved_recipe(config: dict[str, Any]) -> Recipe:
    name = config["env"]
    if (
        not isinstance(name, str)
        or is_atari(name)
        or (":" not in name and name not in gymnasium.registry and not successor(name))
    ):
        what = repr(name) if isinstance(name, str) else "a class of your own"
        raise InputError(
            f"it was trained on {what}, which feint cannot make again; give its id or file.py:function as `env` (--env)"
        )
    return Recipe.parse({"id": name, "kwargs": dict(config["env_config"])})


def _atari_recipe(given: Recipe, env_config: dict[str, Any], space: gymnasium.spaces.Box, padded: bool) -> Recipe:
    """That of `wrap_atari_for_new_api_stack`, except where `given` states otherwise."""
    assert given.atari is not None
    if len(space.shape) != 3 or space.low.min() != -1 or space.high.max() != 1:
        raise InputError(f"observations of {space} are not wrap_atari_for_new_api_stack's; use file.py:function")
    stated = given.atari.stated()
    unskipped = "NoFrameskip" in given.id
    if not (unskipped or env_config.get("frameskip") == 1 or "frame_skip" in stated):
        raise InputError(
            "its env_config lacks `frameskip: 1`, so an action may have lasted 4 frames or 16; "
            "state it in `env` as atari.frame_skip, beside atari.sticky_probability"
        )
    with make_env(Recipe(id=in_ale(given.id))) as env:
        fires = "FIRE" in env.get_wrapper_attr("get_action_meanings")()
    inferred = {
        "pipeline": "rllib",
        "resize": space.shape[:2],
        "stack": space.shape[2] // (1 if given.atari.grayscale else 3),
        # The connector pads with zeros after the wrapper has scaled pixels to [-1, 1].
        "padding": 128 if padded else "reset",
        "sticky_probability": env_config.get("repeat_action_probability", 0.0 if unskipped else 0.25),
        "action_set": "full" if env_config.get("full_action_space") else "minimal",
        "fire_on_reset": (1, 2) if fires else (),
        "fire_on_life_loss": (0, 1, 2) if fires else (0,),
    }
    return given.model_copy(update={"atari": AtariRecipe.parse(inferred | stated)})
