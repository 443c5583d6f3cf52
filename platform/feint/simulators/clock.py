"""How much simulated time a step takes, and how many steps an episode has."""

import warnings
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import gymnasium
import numpy as np

from feint.base import heartbeat
from feint.simulators import make_env, outline_of
from feint.simulators.backends.stated import stated_seconds
from feint.simulators.custom import layers_of
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.random_play import episodes_at_random
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered

_FRAMES_A_SECOND = 60
_MOMENTS = 6
_MOST_STEPS = 3000
_ENDINGS = 4


@remembered
def step_seconds_of(recipe: Recipe) -> float | None:
    """By MuJoCo's own time, or else as the environment states it. None if it does not, or if its steps differ.

    Its `render_fps` does not count, since that is often chosen for the eye.
    """
    if recipe.atari:
        return recipe.atari.frame_skip / _FRAMES_A_SECOND
    with make_env(recipe) as env:
        stated = stated_seconds(*layers_of(env))
        lengths = _step_lengths(env, stated)
    # Time is a sum of floats.
    distinct = {float(f"{length:.6g}") for length in lengths}
    if len(distinct) != 1:
        return None if distinct else stated
    return float(f"{lengths[0]:.10g}") or None


def _step_lengths(env: gymnasium.Env, stated: float | None) -> list[float]:
    """Of a few steps, none of which is an episode's last. A wrapper may repeat each action."""
    core: Any = env.unwrapped
    step, calls = core.step, []

    def counted(action: Any) -> Any:
        calls.append(action)
        return step(action)

    core.step = counted
    seen = []
    # A random action may be one that the environment refuses.
    with suppress(Exception):
        for moment in islice(episodes_at_random(env, 0), _MOMENTS):
            found = mujoco_of(env)
            seen.append((moment, found.data.time if found else 0, len(calls) * (stated or 0)))
    steps = [(then, now) for then, now in pairwise(seen) if now[0].age and not now[0].ended]
    return [(now[1] - then[1]) or (now[2] - then[2]) for then, now in steps]


@remembered
def episode_steps_of(recipe: Recipe) -> int | None:
    """Its time limit, which many environments keep without stating it. None if a trial finds none."""
    if limit := outline_of(recipe).limit:
        return limit
    with make_env(recipe) as env, suppress(Exception):
        ends = (moment for moment in islice(episodes_at_random(env, 0), _MOST_STEPS) if moment.ended)
        last = list(islice(ends, _ENDINGS))
        if truncated := [moment.age for moment in last if moment.truncated]:
            return max(truncated)
        if limit := _first_truncation(env):
            return limit
        if len(last) > 1 and len({moment.age for moment in last}) == 1:
            return last[0].age
    return None


def _first_truncation(env: gymnasium.Env) -> int | None:
    """It steps on after a failure, since without a policy a robot falls long before its time is up."""
    env.reset(seed=0)
    rest = np.zeros_like(env.action_space.sample())[()]
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        for age in range(1, _MOST_STEPS + 1):
            heartbeat.beat()
            if env.step(rest)[3]:
                return age
    return None
