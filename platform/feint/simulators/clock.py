"""How much simulated time a step takes."""

from numbers import Real

from feint.simulators import make_env
from feint.simulators.custom import layers_of
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered

_NAMES = ("step_seconds", "step_dt", "control_dt", "dt", "tau")
_FRAMES_A_SECOND = 60


@remembered
def step_seconds_of(recipe: Recipe) -> float | None:
    """None if the environment does not say. Its `render_fps` does not count, since that is often chosen for the eye."""
    if recipe.atari:
        return recipe.atari.frame_skip / _FRAMES_A_SECOND
    with make_env(recipe) as env:
        stated = (getattr(layer, name, None) for layer in layers_of(env) for name in _NAMES)
        return next((float(value) for value in stated if isinstance(value, Real) and float(value) > 0), None)
