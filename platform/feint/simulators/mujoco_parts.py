"""Finds the MuJoCo model and data that an environment steps, whatever it calls them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium

from feint.simulators.contents import loaded, parts_of

_DEEPEST = 8


class Mujoco(NamedTuple):
    model: Any
    data: Any


def mujoco_of(env: gymnasium.Env) -> Mujoco | None:
    """None unless it holds an `MjData`. Ask again after a reset or a copy, either of which may make new ones.

    Of several, such as one for inverse kinematics, it takes one that has been stepped, or else one named `data`.
    """
    data_class, model_class = loaded("mujoco", "MjData"), loaded("mujoco", "MjModel")
    for held in _by_depth(env.unwrapped) if data_class else ():
        if found := [(name, value) for name, value in held if isinstance(value, data_class)]:
            _, data = max(found, key=lambda pair: (pair[1].time > 0, pair[0].strip("._") == "data"))
            models = [value for _, value in held if isinstance(value, model_class)]
            # Data that was copied or unpickled has a model of its own, which nothing steps.
            is_copy = len(models) == 1 and models[0].names == data.model.names
            return Mujoco(models[0] if is_copy else data.model, data)
    return None


def _by_depth(root: Any) -> Iterator[list[tuple[str, Any]]]:
    """What it holds, then what those hold, and so on, each with its name."""
    holders, seen = [root], {id(root): root}
    for _ in range(_DEEPEST):
        held = [part for holder in holders for part in parts_of(holder)]
        yield held
        fresh = {id(value): value for _, value in held if id(value) not in seen}
        holders, seen = list(fresh.values()), seen | fresh
