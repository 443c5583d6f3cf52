"""Faster simulators of a plain environment, on which searches practise. No scored episode is played on one."""

from collections.abc import Callable, Iterator

from feint.simulators.batch import open_simulator
from feint.simulators.custom import is_custom
from feint.simulators.protocol import Batched, Simulator
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.twins import classic
from feint.simulators.twins.agreement import agrees

TWINS: list[Callable[[Recipe], Batched | None]] = [classic.twin_for]
"""Each offers a simulator for the recipes that it knows. One that can be copied also restores from the real one."""


def untried_twins(recipe: Recipe) -> Iterator[Batched]:
    """There are none for a user's own code, for which no trial could vouch."""
    if not (recipe.wrappers or recipe.is_function or is_custom(recipe)):
        yield from filter(None, (offer(recipe) for offer in TWINS))


@remembered
def twin_of(recipe: Recipe) -> Batched | None:
    """The first that agrees with the real environment in a trial."""
    return next((twin for twin in untried_twins(recipe) if agrees(twin, recipe)), None)


def open_twin(recipe: Recipe, copied: bool = False) -> Simulator:
    """Or else the real simulator. With `copied`, a twin serves only if its rows can be copied."""
    twin = twin_of(recipe)
    return twin.open() if twin and not (copied and twin.why_not_copied) else open_simulator(recipe)
