"""Keeps what a trial has learned of an environment, so that each is made once in a run."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from cachetools import LRUCache

from feint.base.devices import on_host
from feint.simulators.gym import function_of
from feint.simulators.recipe import Recipe

Found = TypeVar("Found")
_learned: LRUCache = LRUCache(128)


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
