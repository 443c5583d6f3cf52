"""Plays the same actions in a twin and in the real environment, and compares all that they report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeAlias

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.seeds import Split
from feint.base.trees import Tree, leaves
from feint.simulators import outline_of
from feint.simulators.batch import open_simulator
from feint.simulators.protocol import Batched, Outcome, Simulator
from feint.simulators.recipe import Recipe

Controller: TypeAlias = Callable[[int, np.ndarray], np.ndarray]
"""From the number of a step and the flattened observation to an action."""
_LONGEST_TRIAL, _LONGEST_TRIAL_ON_PIXELS = 1000, 100
_FOLLOWED_READINGS = 2
_TOLERANCE = 1e-5


def agrees(twin: Batched, recipe: Recipe) -> bool:
    """In its spaces and its time limit, and up to rounding in some whole episodes."""
    if (twin.observations, twin.actions, twin.limit) != outline_of(recipe)[:3]:
        return False
    controllers = _controllers(twin.actions)
    steps = _LONGEST_TRIAL_ON_PIXELS if recipe.pixels else _LONGEST_TRIAL
    return _play_alike(twin, recipe, Split.FIT.seeds(0, len(controllers)), controllers, steps, _TOLERANCE)


def is_real(twin: Batched, recipe: Recipe, seed: int, actions: Tensor) -> bool:
    """Whether the episode with these [steps, ...] actions is the same in both, to the last bit."""
    played = actions.numpy(force=True)
    return _play_alike(twin, recipe, [seed], [lambda time, _: played[time]], len(played), 0)


def _controllers(actions: gymnasium.Space) -> list[Controller]:
    """Random actions, each extreme held, and extremes that follow the sign of a reading or oppose it.

    The last readings are mostly speeds. To follow one pumps energy in, which reaches the walls, the caps on speed and
    the goals that random actions never do.
    """
    rng = np.random.default_rng(0)
    if isinstance(actions, spaces.Box):
        low, high = actions.low, actions.high
        controllers: list[Controller] = [lambda *_: rng.uniform(low, high).astype(actions.dtype)]
    else:
        assert isinstance(actions, spaces.Discrete)
        low, high = np.array(actions.start), np.array(int(actions.start) + int(actions.n) - 1)
        controllers = [lambda *_: np.array(rng.integers(low, high + 1))]

    def following(reading: int, sign: int) -> Controller:
        return lambda _, readings: high if sign * readings[reading] > 0 else low

    controllers += [lambda *_: low, lambda *_: high]
    return controllers + [following(-1 - back, sign) for back in range(_FOLLOWED_READINGS) for sign in (1, -1)]


def _play_alike(
    twin: Batched, recipe: Recipe, seeds: Sequence[int], controllers: list[Controller], steps: int, tolerance: float
) -> bool:
    """One episode for each seed, under its own controller."""
    with closing(open_simulator(recipe)) as real, closing(twin.open()) as other:
        both: tuple[Simulator, ...] = (real, other)
        readings, others = (_flattened(simulator.join(seeds)) for simulator in both)
        if not _are_close(readings, others, tolerance):
            return False
        for time in range(steps):
            actions = np.array([control(time, row) for control, row in zip(controllers, readings, strict=True)])
            outcome, imitation = (simulator.step(torch.as_tensor(actions)) for simulator in both)
            if not _are_close(_reported(outcome), _reported(imitation), tolerance):
                return False
            if outcome.infos[0].keys() - imitation.infos[0].keys():
                return False
            going = np.flatnonzero(~(outcome.terminated | outcome.truncated)).tolist()
            if not going:
                break
            readings = _flattened(outcome.observation)[going]
            if len(going) < len(controllers):
                controllers = [controllers[row] for row in going]
                real.keep(going)
                other.keep(going)
    return True


def _flattened(observation: Tree) -> np.ndarray:
    return np.concatenate([leaf.numpy(force=True).reshape(len(leaf), -1) for leaf in leaves(observation).values()], 1)


def _reported(outcome: Outcome) -> np.ndarray:
    """[rows, numbers]"""
    flags = outcome.terminated, outcome.truncated, outcome.won == 1, outcome.won == 0
    return np.column_stack([_flattened(outcome.observation), outcome.reward, *flags])


def _are_close(real: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    return real.shape == other.shape and bool((abs(real - other) <= tolerance * (1 + abs(real))).all())
