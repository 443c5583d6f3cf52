"""A few episodes under random actions, from which feint learns what the numbers of an observation are."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
from cachetools import LRUCache
from gymnasium import spaces

from feint.base import heartbeat
from feint.base.devices import on_host
from feint.base.trees import Tree, leaves
from feint.simulators import make_env
from feint.simulators.gym import function_of
from feint.simulators.masks import any_action, choices_in, declared_masks
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import is_image, numbering, space_tree

_FEWEST_STEPS = 144
_MOST_STEPS = 720
_PLAYS_OF_A_CHOICE = 24
_LONGEST = 36
_UNBOUNDED_REACH = 3.0
Found = TypeVar("Found")
_learned: LRUCache = LRUCache(64)


def remembered(learn: Callable[[Recipe], Found]) -> Callable[[Recipe], Found]:
    """Until `forget_trials`. A user's function is part of the key, since an edited one has the same name."""

    @wraps(learn)
    def recall(recipe: Recipe) -> Found:
        function = function_of(recipe) if recipe.is_function else None
        key = learn, recipe.model_dump_json(), id(function)
        if key not in _learned:
            with on_host():
                # The function is held, so that no other gets its id.
                _learned[key] = learn(recipe), function
        return _learned[key][0]

    return recall


def forget_trials() -> None:
    _learned.clear()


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


class _Moment(NamedTuple):
    readings: np.ndarray
    age: int
    action: np.ndarray
    declared: dict[str, np.ndarray]


@remembered
def trial_of(recipe: Recipe) -> Trial:
    with make_env(recipe) as env:
        boxes = leaves(space_tree(env.observation_space))
        places = {path: own for path, own in numbering(env.observation_space).items() if not is_image(boxes[path])}
        steps = np.clip(_PLAYS_OF_A_CHOICE * choices_in(env.action_space).max(initial=0), _FEWEST_STEPS, _MOST_STEPS)
        moments = list(islice(_moments(env, list(places)), steps))
    readings, ages, actions, declared = zip(*moments, strict=True)
    numbers = np.concatenate([np.zeros(0, int), *places.values()])
    return Trial(numbers, np.array(readings), np.array(ages), np.array(actions), list(declared))


def _moments(env: gymnasium.Env, paths: list[str]) -> Iterator[_Moment]:
    space = copy.deepcopy(env.action_space)
    space.seed(0)

    def moment(observation: Tree, info: Any, age: int, action: Any) -> _Moment:
        heartbeat.beat()
        found = leaves(observation)
        readings = np.concatenate([np.zeros(0), *(np.ravel(found[path]) for path in paths)])
        return _Moment(readings, age, np.array(action, float).ravel(), declared_masks(env, info))

    for seed in count():
        observation, info = env.reset(seed=seed)
        last = moment(observation, info, 0, space.sample())
        yield last
        # A random action may be one that the environment refuses, which says nothing of its observations.
        with suppress(Exception):
            for age in range(1, _LONGEST):
                if isinstance(space, spaces.Box):
                    action = _continuous(space, gentle=seed % 2 == 0)
                else:
                    action = any_action(space, observation, last.declared)
                observation, _, terminated, truncated, info = env.step(copy.copy(action))
                last = moment(observation, info, age, action)
                yield last
                if terminated or truncated:
                    break


def _continuous(space: spaces.Box, gentle: bool) -> np.ndarray:
    """Of any size from a thousandth of its range. A robot stays up for long only under `gentle` ones."""
    rest = np.zeros(space.shape).clip(space.low, space.high)
    low = np.where(space.bounded_below, space.low, rest - _UNBOUNDED_REACH)
    high = np.where(space.bounded_above, space.high, rest + _UNBOUNDED_REACH)
    share = 10 ** space.np_random.uniform(*((-3, -1.5) if gentle else (-1, 0.3)))
    drawn = rest + share * (space.np_random.uniform(low, high) - rest)
    return drawn.clip(low, high).astype(space.dtype)
