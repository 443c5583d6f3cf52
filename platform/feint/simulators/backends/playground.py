"""The tasks that MuJoCo Playground registers. They follow Brax's protocol."""

from feint.base.errors import needs_extra, unknown
from feint.simulators.recipe import Recipe

with needs_extra("playground"):
    from feint.simulators.backends.functional import Task, registered  # isort: skip
    from mujoco_playground import registry

    from feint.simulators.backends.brax import Brax


@registered
def by_id(name: str, recipe: Recipe) -> Task:
    """The arguments override its config. MuJoCo Warp, the default, does not repeat its episodes on a GPU."""
    if name not in registry.ALL_ENVS:
        raise unknown("Playground task", name, registry.ALL_ENVS)
    return Brax(registry.load(name, config_overrides={"impl": "jax"} | recipe.kwargs), recipe)
