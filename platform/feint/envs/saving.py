"""Puts one environment into the state of another of the same recipe."""

import copy
import random
import sys
from collections import deque
from enum import Enum
from typing import Any

import gymnasium
import numpy as np
from torch import Tensor

from feint.envs.custom import layers_of

_ATOMS = (type(None), bool, int, float, str, bytes, np.generic, Enum, Tensor)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def copy_state(source: gymnasium.Env, target: gymnasium.Env, draws: np.random.Generator | None) -> None:
    """Every layer's plain attributes, and the state of MuJoCo or the Atari emulator.

    The target's generators are seeded from `draws`, so it knows nothing of the source's future. With None they are
    copied too, which is for checking that nothing else was missed.
    """
    mujoco = sys.modules.get("mujoco")
    ale = sys.modules.get("ale_py")
    for theirs, own in zip(map(vars, layers_of(source)), map(vars, layers_of(target)), strict=True):
        plain = {}
        for name, value in theirs.items():
            if isinstance(value, _GENERATORS) and draws is not None:
                kind: Any = np.random.default_rng if isinstance(value, np.random.Generator) else type(value)
                own[name] = kind(int(draws.integers(2**32)))
            elif isinstance(value, _GENERATORS) or _is_plain(value):
                plain[name] = value
            elif mujoco and isinstance(value, mujoco.MjData):
                mujoco.mj_copyData(own[name], own[name].model, value)
            elif ale and isinstance(value, ale.ALEInterface) and own is vars(target.unwrapped):
                own[name].restoreState(value.cloneState(include_rng=False))
        own.update(copy.deepcopy(plain))


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        # A view of a simulator's memory follows the simulator, and a copy of it would not.
        return value.dtype != object and (value.base is None or isinstance(value.base, np.ndarray))
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return all(map(_is_plain, value))
    return isinstance(value, _ATOMS)
