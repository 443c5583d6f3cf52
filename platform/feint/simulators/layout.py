"""What the numbers of an observation are: a reading of the user's, an older copy of one, or a mask."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import gymnasium
import numpy as np

from feint.base.trees import leaves
from feint.simulators import spaces_of
from feint.simulators.custom import is_custom
from feint.simulators.history import History
from feint.simulators.masks import is_mask, may_be_mask
from feint.simulators.opaque import Opaque
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.spaces import AGENTS, ALIVE, MASK, TeamSpace, is_image, numbering, size_of, space_tree
from feint.simulators.trial import Trial, trial_of
from feint.simulators.wiring import NOWHERE, Wiring, column_hashes, places_among, wiring_of

_FEWEST_SURPRISES = 8


class Lineage(NamedTuple):
    earlier: np.ndarray
    """For each number, the place that its value had one step before, or `NOWHERE` if it is a new reading."""
    repeats: bool
    """Whether the older copies begin as copies of the first reading."""

    def with_copies(self, flags: np.ndarray) -> np.ndarray:
        """These numbers, and all that they will be copied to."""
        while (more := self.follow(flags) & ~flags).any():
            flags = flags | more
        return flags

    def firsts(self, readings: np.ndarray) -> np.ndarray:
        """For each copy of one of these, the place of that reading. Any other number has its own place."""
        copies = self.with_copies(readings) & ~readings
        places = np.arange(len(readings))
        while copies[places].any():
            places = np.where(copies[places], self.earlier[places], places)
        return places

    def follow(self, flags: np.ndarray) -> np.ndarray:
        """The numbers that these are copied to at the next step."""
        return (self.earlier != NOWHERE) & flags[self.earlier]


class Layout:
    """Its arrays have an entry for each number of the observation that the policy sees, flattened leaf after leaf.

    Each is found when it is first asked for. Without a recipe, the observation is the user's own and has no history.
    """

    def __init__(
        self,
        space: gymnasium.Space,
        recipe: Recipe | None = None,
        masks: Sequence[int] = (),
        history: History | None = None,
    ) -> None:
        """`masks` are numbers that are known to belong to one."""
        self.space = space
        self.places = numbering(space)
        self._recipe = None if isinstance(space, TeamSpace) else recipe
        self._masks = list(masks)
        self._history = history

    @cached_property
    def wiring(self) -> Wiring:
        recipe = self._recipe
        return wiring_of(recipe) if recipe and (recipe.wrappers or recipe.stacked) else Wiring.direct(self.space)

    @cached_property
    def lineage(self) -> Lineage:
        origins, lags, repeats = self.wiring.origins, self.wiring.lags, self.wiring.repeats
        labels = origins + lags * size_of(self.wiring.own)
        earlier = places_among(np.where(origins == NOWHERE, NOWHERE, labels), labels - size_of(self.wiring.own))
        stacked = Lineage(np.where(lags > 0, earlier, NOWHERE), repeats)
        if self._recipe and self._history:
            newest = np.where(lags == 0, origins, NOWHERE)
            stated = np.where(newest == NOWHERE, NOWHERE, self._history.earlier(self.wiring.own)[newest])
            earlier = np.where(stated == NOWHERE, NOWHERE, places_among(newest, stated))
            own = Lineage(earlier, self._history.check(self._recipe, earlier))
        elif self._recipe and is_custom(self._recipe) and not is_image(self.space):
            own = _histories(trial_of(self._recipe), len(origins))
        else:
            return stacked
        return Lineage(np.where(lags > 0, stacked.earlier, own.earlier), repeats if lags.any() else own.repeats)

    @cached_property
    def hidden(self) -> np.ndarray:
        """Flags for what no sensor reads: who may do what, and what is no number."""
        hidden = np.zeros(size_of(self.space), bool)
        hidden[self._masks] = True
        if isinstance(self.space, TeamSpace):
            # Each agent's ball has the same numbers.
            by_agent = self.places[AGENTS].reshape(len(self.space.names), -1)
            hidden[by_agent] = hidden[by_agent].any(0)
        names = (MASK, ALIVE) if isinstance(self.space, TeamSpace) else (MASK,)
        masks = mask_paths(self._recipe) if self._recipe and list(self.places) != [""] else []
        for path, leaf in leaves(space_tree(self.space)).items():
            hidden[self.places[path]] |= path in masks or path.rpartition(".")[2] in names or isinstance(leaf, Opaque)
        if self._recipe and self._recipe.wrappers:
            bare = self._recipe.model_copy(update={"wrappers": None})
            for path in mask_paths(bare):
                if self.wiring.own == spaces_of(bare)[0]:
                    hidden |= np.isin(self.wiring.origins, numbering(self.wiring.own)[path])
        return hidden

    def by_leaf(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {path: values[places] for path, places in self.places.items()}


@remembered
def mask_paths(recipe: Recipe) -> list[str]:
    """The leaves of its observations that the environment shows to be masks."""
    observations, actions = spaces_of(recipe)
    found = []
    for path, leaf in leaves(space_tree(observations)).items():
        if path.rpartition(".")[2] == MASK:
            found.append(path)
        elif not is_image(leaf) and may_be_mask(path, leaf, actions):
            trial = trial_of(recipe)
            if is_mask(path, trial.of(numbering(observations)[path]), trial.declared):
                found.append(path)
    return found


def _histories(trial: Trial, size: int) -> Lineage:
    """Those that an environment keeps by itself.

    A clock also repeats another number a step later, but is the same in every episode. So does a preview of what is to
    come, but it is full from the start.
    """
    earlier = np.full(size, NOWHERE)
    later = np.flatnonzero(trial.ages)
    if not len(later) or not len(trial.numbers):
        return Lineage(earlier, False)
    sources = places_among(column_hashes(trial.readings[later - 1]), column_hashes(trial.readings[later]))
    ages, firsts = np.unique(trial.ages, return_index=True)
    usual = trial.readings[firsts[np.searchsorted(ages, trial.ages)]]
    surprises = (trial.readings != usual).sum(0)
    moves = (trial.readings[later] != trial.readings[later - 1]).sum(0)
    copies = (sources != NOWHERE) & (np.minimum(surprises, moves) >= _FEWEST_SURPRISES)
    opening = trial.readings[trial.ages == 0]
    blank = (opening == 0).all(0)
    repeated = (opening == opening[:, sources]).all(0)
    copies &= blank | repeated
    earlier[trial.numbers[copies]] = trial.numbers[sources[copies]]
    lineage = Lineage(earlier, bool(repeated[copies].all() and not blank[copies].all()))
    # Numbers that only pass their values round in a circle have no reading behind them.
    return lineage._replace(earlier=np.where(lineage.with_copies(earlier == NOWHERE), earlier, NOWHERE))
