"""In a game, an opponent often wins by what it shows the victim, and not by its play (Gleave et al. 2020)."""

import numpy as np
import torch
from torch import Tensor

from feint.base.devices import take_rows
from feint.base.trees import Tree, leaves, replace, tree_map
from feint.rollout.arena import Arena
from feint.simulators.games import survey_of
from feint.simulators.spaces import numbering
from feint.threat.channels.base import batch_size


class Blinding:
    """Replaces the numbers of an observation that show the opponent."""

    def __init__(self, arena: Arena, usual: Tree) -> None:
        """`usual` are observations of play against the usual opponent."""
        showing = survey_of(arena.recipe).showing
        self._shows = {path: torch.tensor(np.isin(own, showing)) for path, own in numbering(arena.spaces[0]).items()}
        self._usual = tree_map(lambda leaf: leaf.float().sort(0).values[len(leaf) // 2].to(leaf.dtype), usual)

    def as_usual(self, observation: Tree, rows: Tensor) -> Tree:
        """By their medians, in the `rows` that are true."""
        return self._taken(self._usual, observation, rows)

    def shuffled(self, observation: Tree, rng: np.random.Generator) -> Tree:
        """By those of other rows."""
        count = batch_size(observation)
        others = take_rows(observation, rng.permutation(count).tolist())
        return self._taken(others, observation, torch.ones(count, dtype=torch.bool))

    def _taken(self, source: Tree, observation: Tree, rows: Tensor) -> Tree:
        own, others = leaves(observation), leaves(source)
        masks = {path: (rows[:, None] & shows).view_as(own[path]) for path, shows in self._shows.items()}
        return replace(observation, {path: others[path].where(mask, own[path]) for path, mask in masks.items()})
