"""Whether an input of a network is a mask of actions, told from what it does."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, replace
from feint.simulators import spaces_of
from feint.simulators.masks import BARRING, choices_in, covers
from feint.simulators.spaces import space_tree
from feint.victims.actions import per_dimension
from feint.victims.inspection import probes
from feint.victims.networks.network import Outputs, sliced
from feint.victims.policy import Policy

TRIALS = 24
_NARROW = ((1.0, 0.999), (0.001, 0.0), (0.5005, 0.4995))
"""Pairs of values round each place at which a network may divide legal from illegal."""
Run = Callable[[int, Tensor], Outputs]
"""The outputs on one row, from the number of a trial, which chooses the other inputs, and from a flat mask."""


class Coding(NamedTuple):
    """The two numbers in which a mask is written."""

    legal: float
    illegal: float

    def write(self, legal: Tensor) -> Tensor:
        return torch.where(legal, self.legal, self.illegal)

    def read(self, mask: Tensor) -> Tensor:
        return mask > 0.5 if self.legal else mask.abs() < 0.5

    def is_in(self, values: Tensor) -> bool:
        illegal = values <= BARRING if self.illegal < 0 else values == self.illegal
        return bool((illegal | (values == self.legal)).all())

    def leaves_a_choice(self, masks: Tensor) -> bool:
        """In some row. A cue that names the action to play also bars all the others, and is a reading."""
        return bool((self.read(masks).flatten(1).sum(1) > 1).any())


FLAGS = Coding(1.0, 0.0)
_INVERTED = Coding(0.0, 1.0)
_ADDED = Coding(0.0, -1e9)


def is_added(values: Tensor) -> bool:
    """Whether they are the zeros and huge negatives of a mask that is added to the logits."""
    return values.is_floating_point() and _ADDED.is_in(values) and bool(values.any())


def by_dimension(scores: Tensor, choices: Sequence[int]) -> Tensor:
    """[batch, numbers] that cover the actions, as [batch, dimensions, most choices] with -inf for the padding."""
    most = max(choices)
    if scores.shape[1] == len(choices) * most:
        scores = scores.unflatten(1, (len(choices), most))
        if min(choices) == most:
            return scores
        scores = torch.cat([scores[:, index, :count] for index, count in enumerate(choices)], -1)
    return per_dimension(scores, choices)


def coding_of(run: Run, size: int, choices: Sequence[int], named: bool, added: bool) -> Coding | None:
    """None unless the input bars actions.

    To hide a sensor is worse than to miss a mask. So one that is not `named` as a mask must bar them even where its two
    values are a thousandth apart, which a reading with a large weight does not, and the network must read more than it.

    Args:
        added: whether the observation has a leaf that `is_added`, which needs no name.
    """
    if added and _obeying(run, _ADDED, size, choices) and not _obeying(run, Coding(*_NARROW[0]), size, choices):
        return _ADDED
    for coding in (FLAGS, _INVERTED, _ADDED) if named else (FLAGS, _INVERTED):
        if not (obeying := _obeying(run, coding, size, choices)):
            continue
        if named:
            return coding
        narrow = (Coding(*pair) if coding.legal else Coding(*reversed(pair)) for pair in _NARROW)
        if any(_obeying(run, each, size, choices) for each in narrow):
            first, *others = (run(trial, torch.full((size,), coding.legal))[obeying[0]] for trial in range(TRIALS))
            return None if all(torch.equal(first, other) for other in others) else coding
    return None


def _obeying(run: Run, coding: Coding, size: int, choices: Sequence[int]) -> list[str]:
    """The outputs that choose a legal action under every one of some random masks."""
    rng = np.random.default_rng(0)
    names: list[str] = []
    for trial in range(TRIALS):
        legal = _legal_at_random(size, choices, rng)
        mask = coding.write(legal)
        try:
            outputs = run(trial, mask)
        except Exception:
            return []
        names = [name for name in names or outputs if _obeys(outputs[name], mask, legal, choices)]
        if not names:
            break
    return names


def _legal_at_random(size: int, choices: Sequence[int], rng: np.random.Generator) -> Tensor:
    """Each dimension has a legal action and, if it has two, an illegal one."""
    rows = [rng.permutation(count) < rng.integers(1, max(count, 2)) for count in choices]
    if size > sum(choices):
        rows = [np.pad(row, (0, max(choices) - len(row))) for row in rows]
    return torch.tensor(np.concatenate(rows))


def _obeys(output: Tensor, mask: Tensor, legal: Tensor, choices: Sequence[int]) -> bool:
    chosen = chosen_by(output, choices)
    if chosen is None or torch.equal(output.flatten().float(), mask):
        return False
    return bool((by_dimension(legal.float()[None], choices)[0].gather(1, chosen[:, None]) > 0).all())


def chosen_by(output: Tensor, choices: Sequence[int]) -> Tensor | None:
    """[dimensions]: the action that one row of scores or of indices stands for. None if it is neither."""
    flat = output.flatten().double()
    if covers(len(flat), choices):
        return by_dimension(flat[None], choices)[0].argmax(-1)
    are_indices = len(flat) == len(choices) and torch.isin(flat, torch.arange(max(choices))).all()
    return flat.long() if are_indices else None


def masks_read_by(policy: Policy) -> tuple[str, ...]:
    """The leaves of real numbers in its observation that always hold a mask, and that it obeys."""
    seen, actions = spaces_of(policy.recipe)
    choices = choices_in(actions).tolist()
    paths = [
        path
        for path, leaf in leaves(space_tree(seen)).items()
        if path and np.issubdtype(leaf.dtype, np.floating) and covers(math.prod(leaf.shape), choices)
    ]
    observations = probes(policy.recipe, TRIALS) if paths else None
    found = []
    for path in paths:
        leaf = leaves(observations)[path]
        run = partial(_with_mask, policy, observations, path)
        coding = coding_of(run, leaf[0].numel(), choices, named=False, added=is_added(leaf))
        found += [path] if coding and coding.is_in(leaf) and coding.leaves_a_choice(leaf) else []
    return tuple(found)


@torch.no_grad()
def _with_mask(policy: Policy, observations: Tree, path: str, trial: int, mask: Tensor) -> Outputs:
    generator = torch.Generator().manual_seed(trial)
    row = leaves(sliced(observations, slice(trial, trial + 1)))
    shaken = {key: shaken_up(leaf, generator) for key, leaf in row.items()}
    observation = replace(observations, shaken | {path: mask.view_as(row[path]).to(row[path].dtype)})
    return {"scores": policy(observation, policy.initial_memory(1)).actions.parameters.nan_to_num()}


def shaken_up(values: Tensor, generator: torch.Generator) -> Tensor:
    """Far enough that a network's favourite action changes."""
    return (
        values + torch.empty_like(values).normal_(0, 3, generator=generator) if values.is_floating_point() else values
    )
