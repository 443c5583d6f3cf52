"""Keeps one simulator of a user's function for its next use.

Isaac Lab takes a minute to make one, and allows a process only one at a time.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered


class _Spare(NamedTuple):
    simulator: Any
    source: str
    stamp: object
    may_be_shared: bool


_spares: list[_Spare] = []


def keep_spare(recipe: Recipe, simulator: Any, *, may_be_shared: bool) -> None:
    """`may_be_shared` says that the function may return this very object again, so it must not be closed early."""
    while _spares:
        _discard(_spares.pop(), recipe)
    _spares.append(_Spare(simulator, recipe.id, _stamp(recipe), may_be_shared))


def spare_or_made(recipe: Recipe, make: Callable[[], Any], suits: Callable[[Any], bool] | None = None) -> Any:
    """The spare one, if it is of this function in this run and `suits`. Otherwise that makes way for a new one.

    Without `suits`, only one that may be shared will do, since any other has the size that it was last asked for.
    """
    if not _spares:
        return make()
    spare = _spares.pop()
    if spare.stamp is _stamp(recipe) and (suits(spare.simulator) if suits else spare.may_be_shared):
        return spare.simulator
    if spare.may_be_shared:
        # If this fails, the likely cause is that the spare one is still open.
        with suppress(Exception):
            made = make()
            if made is not spare.simulator:
                _discard(spare, recipe)
            return made
    _close(spare.simulator)
    return make()


def _discard(spare: _Spare, successor: Recipe) -> None:
    """A function that has given another simulator does not hold on to the first."""
    if not spare.may_be_shared or spare.source == successor.id:
        _close(spare.simulator)


def _close(simulator: Any) -> None:
    if hasattr(simulator, "close"):
        simulator.close()


def _stamp(recipe: Recipe) -> object:
    """The same object for the same function and arguments, until the next run."""
    return _new_stamp(recipe.model_copy(update={"groups": None, "wrappers": None, "rewards": None}))


@remembered
def _new_stamp(recipe: Recipe) -> object:
    return object()
