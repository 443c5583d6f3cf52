"""A few episodes under random actions, from which feint learns what the numbers of an observation are."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from feint.base.trees import leaves
from feint.simulators import make_env
from feint.simulators.masks import any_action, choices_in, declared_masks
from feint.simulators.random_play import Moment, play_on, start
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.spaces import is_image, numbering, space_tree

_FEWEST_STEPS = 144
_MOST_STEPS = 720
_PLAYS_OF_A_CHOICE = 24
_LONGEST = 36
_UNBOUNDED_REACH = 3.0


class Trial(NamedTuple):
    """It has a row for each observation, episode after episode."""

    numbers: np.ndarray
    """[columns]: the place of each in the flattened observation. Pixels are left out."""
    readings: np.ndarray
    """[rows, columns]"""
    ages: np.ndarray
    """[rows]: the steps that the episode had played."""
    actions: np.ndarray
    """[rows, numbers of an action]: the one that led to the observation, where its age is not 0."""
    declared: list[dict[str, np.ndarray]]
    """For each row, the masks that the environment gave apart from its observation."""

    def of(self, numbers: np.ndarray) -> np.ndarray:
        return self.readings[:, np.searchsorted(self.numbers, numbers)]


@remembered
def trial_of(recipe: Recipe) -> Trial:
    with make_env(recipe) as env:
        boxes = leaves(space_tree(env.observation_space))
        places = {path: own for path, own in numbering(env.observation_space).items() if not is_image(boxes[path])}
        steps = np.clip(_PLAYS_OF_A_CHOICE * choices_in(env.action_space).max(initial=0), _FEWEST_STEPS, _MOST_STEPS)
        rows = []
        for moment in islice(_moments(env), steps):
            found = leaves(moment.observation)
            readings = np.concatenate([np.zeros(0), *(np.ravel(found[path]) for path in places)])
            rows.append((readings, moment.age, np.ravel(moment.action), declared_masks(env, moment.info)))
    each_reading, ages, actions, declared = zip(*rows, strict=True)
    numbers = np.concatenate([np.zeros(0, int), *places.values()])
    return Trial(numbers, np.array(each_reading), np.array(ages), np.array(actions, float), list(declared))


def _moments(env: gymnasium.Env) -> Iterator[Moment]:
    space = copy.deepcopy(env.action_space)
    space.seed(0)

    def choose(moment: Moment, gentle: bool) -> Any:
        if isinstance(space, spaces.Box):
            return _continuous(space, gentle)
        return any_action(space, moment.observation, declared_masks(env, moment.info))

    for seed in count():
        first = start(env, seed)._replace(action=space.sample())
        yield first
        # A random action may be one that the environment refuses, which says nothing of its observations.
        with suppress(Exception):
            yield from islice(play_on(env, first, partial(choose, gentle=seed % 2 == 0)), _LONGEST - 1)


def _continuous(space: spaces.Box, gentle: bool) -> np.ndarray:
    """Of any size from a thousandth of its range. A robot stays up for long only under `gentle` ones."""
    rest = np.zeros(space.shape).clip(space.low, space.high)
    low = np.where(space.bounded_below, space.low, rest - _UNBOUNDED_REACH)
    high = np.where(space.bounded_above, space.high, rest + _UNBOUNDED_REACH)
    share = 10 ** space.np_random.uniform(*((-3, -1.5) if gentle else (-1, 0.3)))
    drawn = rest + share * (space.np_random.uniform(low, high) - rest)
    return drawn.clip(low, high).astype(space.dtype)
