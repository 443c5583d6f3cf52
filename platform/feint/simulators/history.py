"""A history of readings that the user says their environment keeps."""

from itertools import islice
from typing import Annotated, Literal

import gymnasium
import numpy as np
from pydantic import Field

from feint.base.errors import InputError, unknown
from feint.base.settings import Count, Keyword, Name, Settings
from feint.base.trees import leaves
from feint.simulators import make_env
from feint.simulators.random_play import episodes_at_random
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.spaces import numbering, size_of
from feint.simulators.wiring import NOWHERE

_STEPS = 12


class History(Settings):
    """The observation is whole frames, end to end or along its first axis."""

    frames: Annotated[Count, Field(ge=2, le=10_000)]
    """How many, with the newest."""
    order: Annotated[Literal["oldest_first", "newest_first"], Keyword] = "oldest_first"
    """`oldest_first` or `newest_first`."""
    key: Name | None = None
    """The array that holds them, in a Dict observation."""

    def earlier(self, space: gymnasium.Space) -> np.ndarray:
        """For each number, the place that its value had one step before, or `NOWHERE`."""
        arrays = numbering(space)
        if self.key is None and len(arrays) > 1:
            raise InputError(f"history: the observation has several arrays; give `key`, one of {', '.join(arrays)}")
        if self.key is not None and self.key not in arrays:
            raise InputError(f"history: {unknown('key', self.key, arrays)}")
        places = arrays[self.key or next(iter(arrays))]
        if len(places) % self.frames:
            raise InputError(
                f"history: {len(places)} numbers are not {self.frames} whole frames; correct `frames`, or leave "
                "`history` out, since feint detects one of any layout"
            )
        frames = places.reshape(self.frames, -1)[:: 1 if self.order == "oldest_first" else -1]
        earlier = np.full(size_of(space), NOWHERE)
        earlier[frames[:-1]] = frames[1:]
        return earlier

    def check(self, recipe: Recipe, earlier: np.ndarray) -> bool:
        """Raises `InputError` unless the environment moves its numbers so. Returns whether the frames begin alike."""
        readings, ages = _first_readings(recipe)
        copies, later = earlier != NOWHERE, np.flatnonzero(ages)
        if not np.allclose(readings[later][:, copies], readings[later - 1][:, earlier[copies]], equal_nan=True):
            raise InputError(
                f"history: the older numbers of {recipe.name} are not those of {self.frames} frames, "
                f"{self.order.replace('_', ' ')}; correct it, or leave it out, since feint detects one of any layout"
            )
        first = readings[ages == 0]
        return bool(first[:, copies].any()) and np.allclose(first[:, copies], first[:, earlier[copies]])


@remembered
def _first_readings(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Flattened observations under random actions, and the steps that their episodes had played."""
    with make_env(recipe) as env:
        moments = list(islice(episodes_at_random(env, 0), _STEPS))
    readings = [np.concatenate(list(leaves(moment.observation).values()), None, dtype=float) for moment in moments]
    return np.array(readings), np.array([moment.age for moment in moments])
