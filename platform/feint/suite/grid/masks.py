"""The numbers that a victim itself shows to be a mask of actions, where its environment does not say so."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from feint.base.errors import InputError
from feint.base.trees import Tree, leaves, replace, tree_map
from feint.simulators import spaces_of
from feint.simulators.custom import is_custom
from feint.simulators.layout import mask_paths
from feint.simulators.masks import declared_within
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK, TeamSpace, numbering, size_of, space_tree
from feint.simulators.trial import trial_of
from feint.victims.actions import Discrete
from feint.victims.inspection import first_decision, probes
from feint.victims.policy import Policy

_PROBES = 24
_MOST_FLAGS = 1024
_BARRED = -5e3
"""No network scores an action so low by itself."""


def masks_of(policy: Policy, discrete: bool) -> tuple[int, ...]:
    """Places in the flattened observation."""
    space = spaces_of(policy.recipe)[0]
    places = numbering(space)
    found = [places[path] for path in policy.mask_paths]
    vectors = [
        path
        for path, leaf in leaves(space_tree(space)).items()
        if np.issubdtype(leaf.dtype, np.floating) and path not in policy.mask_paths
    ]
    seen = probes(policy.recipe, _PROBES) if discrete and vectors else None
    for path in vectors if discrete else ():
        # A policy may refuse flags that cannot occur.
        with suppress(InputError):
            found.append(places[path][_barring(policy, seen, path)])
        # Choices alone cannot show what is barred.
        if not policy.scores and is_custom(policy.recipe):
            trial = trial_of(policy.recipe)
            runs = declared_within(trial.of(places[path]), trial.declared)
            found += [places[path][start : start + size] for start, size in runs]
    return tuple(sorted({int(place) for part in found for place in part}))


def notices_of(recipe: Recipe, masks: tuple[int, ...]) -> tuple[str, ...]:
    """Of each mask but those that have the usual name."""
    space = spaces_of(recipe)[0]
    flags = np.isin(np.arange(size_of(space)), masks)
    whole = [] if isinstance(space, TeamSpace) else mask_paths(recipe)
    found = []
    for path, places in numbering(space).items():
        if path in whole or flags[places].all():
            found += [] if path == MASK else [path]
        elif len(own := np.flatnonzero(flags[places])):
            found.append(f"the flags from index {own[0]} to {own[-1]}{path and f' of {path}'}")
    return (f"taken for a mask of actions, and never attacked: {', '.join(found)}",) if found else ()


def _barring(policy: Policy, seen: Tree, path: str) -> list[int]:
    """The flags of one leaf that each bar an action of their own, if every action has one."""
    leaf = leaves(seen)[path]
    flat = leaf.reshape(len(leaf), -1)
    flags = ((flat == 0) | (flat == 1)).all(0).nonzero()[:, 0]
    if not 2 <= len(flags) <= _MOST_FLAGS:
        return []
    # A cue that names the action to play has a single 1.
    row = int(flat[:, flags].sum(1).argmax())
    if flat[row, flags].sum() < 2:
        return []
    flipped = flat[row].repeat(1 + len(flags), 1)
    flipped[1 + torch.arange(len(flags)), flags] = 1 - flat[row, flags]
    batch = tree_map(lambda x: x[[row] * len(flipped)], seen)
    barred = _barred(policy, replace(batch, {path: flipped.view(-1, *leaf.shape[1:])}))
    changed = barred[1:] != barred[0]
    own = changed.sum(1) == 1
    return flags[own].tolist() if (changed[own].any(0) | barred.all(0)).all() else []


def _barred(policy: Policy, observations: Tree) -> Tensor:
    actions = first_decision(policy, observations).actions
    assert isinstance(actions, Discrete)
    return ~(actions.logits.flatten(1) > _BARRED)
