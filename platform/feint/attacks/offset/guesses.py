"""Constants that are worth trying before any evolution. Each is a row of [count, size], in even shares of ε."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.pushes import Pushes
from feint.attacks.offset.judge import Judge
from feint.attacks.offset.pattern import tiling_of
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_MOST_PUSHES = 32
_TILES = 8
_SURVEYED_AT_ONCE = 200
_SURVEY_SPREADS = (3.0, 0.6)
"""At the first most entries are cut off at the budget, and at the second most lie within it."""
_KEPT_OF_A_SURVEY = 4


def uniform(arena: Arena) -> Tensor:
    """A policy that reads the sum of many numbers moves only if nearly all are pushed the same way."""
    return torch.tensor([[1.0], [-1.0]]).expand(2, arena.size)


def pushing(arena: Arena, scene: Scene, gradient_steps: int) -> Tensor:
    """Those that move one output of the policy furthest. The return may give no hint of them until it is too late."""
    pushes = Pushes(arena, None, gradient_steps)
    outputs = torch.eye(pushes.size)
    directions = outputs if pushes.choices else torch.stack([outputs, -outputs], 1).flatten(0, 1)
    rows = scene.ball.shape[0]
    proposals = [pushes.propose(scene, direction.repeat(rows, 1)) for direction in directions[:_MOST_PUSHES]]
    return (torch.stack(proposals) / scene.ball.even).mean(1).nan_to_num(0, 0, 0).clamp(-1, 1).float()


def tiled(arena: Arena, rng: np.random.Generator) -> Tensor:
    """A convolution answers a pattern that repeats more than it does noise."""
    tiling = tiling_of(arena)
    count = _TILES if arena.pixels else 0
    return torch.as_tensor(rng.standard_normal((count, int(tiling.max()) + 1), np.float32))[:, tiling]


def corners(groups: Sequence[np.ndarray], size: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """All the numbers of a group are at one end, as when every link is heavy, and those of no group are 0.

    Where there are too many, they are drawn in opposite pairs, so that each end has its half.
    """
    if 2 ** len(groups) <= most:
        ends = 2.0 * (np.arange(2 ** len(groups))[:, None] >> np.arange(len(groups)) & 1) - 1
    else:
        drawn = rng.choice([-1.0, 1.0], (4 * most, len(groups)))
        drawn = rng.permutation(np.unique(drawn * drawn[:, :1], axis=0))[: most // 2]
        ends = np.concatenate([drawn, -drawn])
    points = np.zeros((len(ends), size))
    for places, own in zip(groups, ends.T, strict=True):
        points[:, places] = own[:, None]
    return points


def surveyed(arena: Arena, judge: Judge, episodes: int, rng: np.random.Generator) -> Tensor:
    """The worst of many random constants, each tried from a start of its own.

    An evolution meets few starts and soon keeps to one region, so it would miss a rare start or a narrow trigger.
    """
    constants, earned = torch.zeros(0, arena.size), np.zeros(0)
    for done in range(0, episodes, _SURVEYED_AT_ONCE):
        count = min(_SURVEYED_AT_ONCE, episodes - done)
        drawn = rng.choice(_SURVEY_SPREADS, (count, 1)) * rng.standard_normal((count, arena.size))
        constants = torch.cat([constants, torch.as_tensor(drawn).float()])
        earned = np.append(earned, judge.apart(constants[-count:, :, None]).earned)
        worst = earned.argsort(kind="stable")[:_KEPT_OF_A_SURVEY]
        constants, earned = constants[worst.tolist()], earned[worst]
    return constants
