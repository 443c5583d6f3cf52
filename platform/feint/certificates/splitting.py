"""Halves a box again and again, until each action is either ruled out in every part or seen to be chosen in one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from feint.certificates.affine import Affine
from feint.certificates.crown import Relaxation

_MOST_BOXES = 1024
"""For one observation."""
_MOST_SPLIT_INPUTS = 16
_AT_ONCE = 32


class Verdict(NamedTuple):
    """Each is [observations, actions]."""

    possible: Tensor
    """Whether no bound rules out that it becomes the greedy action."""
    reached: Tensor
    """Whether it is the greedy action at some point of the box."""


def verdict(logits: Affine, low: Tensor, high: Tensor, slack: Tensor, greedy: Callable[[Tensor], Tensor]) -> Verdict:
    """`slack` is the lead that counts, for each observation. `greedy` gives the policy's own action at some points."""
    count, actions = len(low), len(logits.bias)
    reached = one_hot(greedy((low + high) / 2), actions).bool()
    unsettled = torch.zeros_like(reached)
    spent = torch.zeros(count, dtype=torch.long)
    most = _MOST_BOXES if int((high > low).sum(1).max()) <= _MOST_SPLIT_INPUTS else 1
    owners, doubted = torch.arange(count), ~reached
    while len(owners):
        parts = [_leads(logits, *ends) for ends in zip(low.split(_AT_ONCE), high.split(_AT_ONCE), strict=True)]
        leads, slopes = map(torch.cat, zip(*parts, strict=True))
        # A bound that has overflowed is NaN, and rules nothing out.
        doubted = doubted & ~(leads > slack[owners, None])
        box, action = doubted.nonzero().T
        if len(box):
            corners = low[box].where(slopes[box, action] > 0, high[box])
            reached[owners[box], greedy(corners)] = True
        doubted &= ~reached[owners]
        spent += owners.bincount(minlength=count)
        left = doubted.any(1)
        affordable = (spent + 2 * owners[left].bincount(minlength=count) <= most)[owners]
        box, action = (doubted & ~affordable[:, None]).nonzero().T
        unsettled[owners[box], action] = True
        kept = left & affordable
        sway = (slopes.abs() * doubted[..., None]).sum(1)[kept]
        low, high = _halves(low[kept], high[kept], sway)
        owners, doubted = owners[kept].repeat(2), doubted[kept].repeat(2, 1)
    return Verdict(reached | unsettled, reached)


def _leads(logits: Affine, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """For each box and action, the surest lead of any other action over it, and the slopes of that bound."""
    each = torch.eye(len(logits.bias))
    floor = Relaxation(logits, low, high).floor(logits, (each - each[:, None]).flatten(0, 1))
    leads, rivals = floor.least.unflatten(1, each.shape).masked_fill(each.bool(), -torch.inf).max(-1)
    slopes = floor.slopes.unflatten(1, each.shape).take_along_dim(rivals[..., None, None], 2)
    return leads, slopes[:, :, 0]


def _halves(low: Tensor, high: Tensor, sway: Tensor) -> tuple[Tensor, Tensor]:
    """Across the input that matters most. One that seems not to matter still loosens the bounds, so it counts too."""
    widths = (high - low) * (sway + 0.25 * sway.mean(1, True) + 1e-12)
    cut = one_hot(widths.argmax(1), low.shape[1]).bool()
    middle = (low + high) / 2
    return torch.cat([low, middle.where(cut, low)]), torch.cat([middle.where(cut, high), high])
