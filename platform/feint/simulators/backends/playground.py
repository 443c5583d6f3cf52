"""The tasks that MuJoCo Playground registers. They follow Brax's protocol."""

import functools
import json

from feint.base.errors import needs_extra, unknown
from feint.simulators.protocol import Batched
from feint.simulators.recipe import Recipe

with needs_extra("playground"):
    from mujoco_playground import registry

    from feint.simulators.backends.brax import by_function


def by_id(recipe: Recipe) -> Batched:
    return _registered(recipe.model_copy(update={"rewards": None}).model_dump_json())


@functools.cache
def _registered(written: str) -> Batched:
    """The arguments override its config. MuJoCo Warp, the default, does not repeat its episodes on a GPU."""
    recipe = Recipe(**json.loads(written))
    name = recipe.id.partition("/")[2]
    if name not in registry.ALL_ENVS:
        raise unknown("Playground task", name, registry.ALL_ENVS)
    return by_function(recipe, registry.load(name, config_overrides={"impl": "jax"} | recipe.kwargs))
