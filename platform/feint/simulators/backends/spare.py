"""Keeps a simulator of a user's function for its next use.

Isaac Lab takes a minute to make one, and allows a process only one at a time.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered


@dataclass(frozen=True, eq=False)
class _Spare:
    simulator: Any
    source: str
    stamp: object
    may_be_shared: bool


_spares: deque[_Spare] = deque(maxlen=4)
"""All but the newest may be shared, and are of different functions."""


def keep_spare(recipe: Recipe, simulator: Any, *, may_be_shared: bool) -> None:
    """`may_be_shared` says that the function may return this very object again, so it must not be closed early."""
    _close(lambda spare: not spare.may_be_shared or spare.source == recipe.id)
    _spares.append(_Spare(simulator, recipe.id, _stamp(recipe), may_be_shared))


def spare_or_made(recipe: Recipe, make: Callable[[], Any], suits: Callable[[Any], bool] | None = None) -> Any:
    """A spare one, if it is of this function in this run and `suits`. Otherwise the spares make way for a new one.

    Without `suits`, only one that may be shared will do, since any other has the size that it was last asked for.
    """
    for spare in _spares:
        if spare.stamp is _stamp(recipe) and (suits(spare.simulator) if suits else spare.may_be_shared):
            return _taken(spare.simulator)
    _close(lambda spare: not spare.may_be_shared)
    try:
        made = _taken(make())
    except Exception:
        if not _spares:
            raise
        # The likely cause is that a spare one is still open.
        _close(lambda _: True)
        return make()
    # A function that has given another simulator does not hold on to the first.
    _close(lambda spare: spare.source == recipe.id)
    return made


def _taken(simulator: Any) -> Any:
    _remove(lambda spare: spare.simulator is simulator)
    return simulator


def _close(chosen: Callable[[_Spare], bool]) -> None:
    for spare in _remove(chosen):
        if hasattr(spare.simulator, "close"):
            spare.simulator.close()


def _remove(chosen: Callable[[_Spare], bool]) -> list[_Spare]:
    removed = list(filter(chosen, _spares))
    for spare in removed:
        _spares.remove(spare)
    return removed


def _stamp(recipe: Recipe) -> object:
    """The same object for the same function and arguments, until the next run."""
    return _new_stamp(recipe.model_copy(update={"groups": None, "wrappers": None, "rewards": None}))


@remembered
def _new_stamp(recipe: Recipe) -> object:
    return object()
