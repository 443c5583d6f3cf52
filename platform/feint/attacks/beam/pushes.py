"""The moves of a search. A push is a direction for the policy's outputs, which a real perturbation then follows."""

import numpy as np
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.optimisers import by_sign_flips, from_clean, slope_of
from feint.learning.encoders import ActionCode
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_MOST_LISTED = 6
_DRAWN = 4
_SMALL_SURFACE = 6
"""On so few numbers, queries cost little, and find corners that a gradient misses."""
_QUERIES = 40


class Pushes:
    def __init__(self, arena: Arena, hold: int | None, steps: int) -> None:
        code = ActionCode(arena.spaces[1])
        self.size = code.size
        self.choices = code.choices
        self.listed = _every_push(code)
        self.branches = _DRAWN if self.listed is None else len(self.listed)
        self.hold = hold or (4 if arena.surface.pixels else 8 if self.listed is None else 1)
        self._steps = steps

    def following(self, last: np.ndarray, advised: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """[states × branches, outputs]: all there are, or else the last push varied, advised ones, and new ones."""
        if self.listed is not None:
            return np.tile(self.listed, (len(last), 1))
        pushes = rng.standard_normal((len(last), _DRAWN, self.size), np.float32)
        pushes[:, 0] = 0.9 * last + 0.44 * pushes[:, 0]
        pushes[:, -1] = -pushes[:, -2]
        for branch, push in enumerate(advised, 1):
            pushes[:, branch] = push * self.size**0.5 / (np.linalg.norm(push, axis=1, keepdims=True) + 1e-12)
        return pushes.reshape(-1, self.size)

    def propose(self, scene: Scene, direction: Tensor) -> Tensor:
        return scene.traced(self._forced, direction)

    def _forced(self, scene: Scene, direction: Tensor) -> Tensor:
        ball = scene.ball
        slope = slope_of(scene, objectives.along(direction))
        start = ball.zeros()
        if self._steps and scene.models[0].gradients:
            start = from_clean(scene, slope, self._steps)
            if ball.shape[1] > _SMALL_SURFACE:
                return start
        return by_sign_flips(scene, slope, start.where(start != 0, ball.even), _QUERIES)


def _every_push(code: ActionCode) -> np.ndarray | None:
    """One for each action, or both ways for one continuous action. None if there are too many to try them all."""
    if code.size == 1:
        return np.array([[1], [-1]], np.float32)
    return np.eye(code.size, dtype=np.float32) if code.size == code.choices <= _MOST_LISTED else None
