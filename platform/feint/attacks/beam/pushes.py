"""The moves of a search. A push is a direction for the policy's outputs, which a real perturbation then follows.

On a channel other than the observation, it is one of the channel's own moves.
"""

import math
from functools import partial
from itertools import product

import numpy as np
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.optimisers import by_sign_flips, from_clean, slope_of
from feint.learning.encoders import moves_in
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat.channels.base import Moves

_MOST_LISTED = 6
_DRAWN = 4
_SMALL_SURFACE = 6
"""On so few numbers, queries cost little, and find corners that a gradient misses."""
_QUERIES = 40
_SEARCHES_AT_ONCE = 16


class Pushes:
    def __init__(self, arena: Arena, hold: int | None, steps: int, leader: Attacker | None = None) -> None:
        self._channel, self._leader = arena.channel, leader
        self.size, self.choices, _ = moves = moves_in(arena)
        self.listed = _every_push(moves)
        self.branches = _DRAWN if self.listed is None else len(self.listed)
        self.hold = hold or (4 if arena.large_images else 8 if self.listed is None else 1)
        self._steps = steps
        self.reach = 0 if arena.large_images else math.inf
        """The holds that a first search must cover. A whole game of frames would take hours."""
        self._ties_numbers = arena.pixels
        self.at_once = _SEARCHES_AT_ONCE if arena.copies_cheaply and not arena.pixels else 1
        """The searches that share a batch. Where a copy is an environment of its own, more would only cost memory."""

    def following(self, last: np.ndarray, advised: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """[states × branches, outputs]: all there are, or else the last push varied, advised ones, and new ones."""
        if self.listed is not None:
            return self.listed[None].repeat(len(last), 0).reshape(-1, self.size)
        pushes = rng.standard_normal((len(last), _DRAWN, self.size), np.float32)
        pushes[:, 0] = 0.9 * np.nan_to_num(last) + 0.44 * pushes[:, 0]
        pushes[:, -1] = -pushes[:, -2]
        for branch, push in enumerate(advised, 1):
            pushes[:, branch] = push * self.size**0.5 / (np.linalg.norm(push, axis=1, keepdims=True) + 1e-12)
        return pushes.reshape(-1, self.size)

    def propose(self, scene: Scene, direction: Tensor) -> Tensor:
        led = direction[:, 0].isnan().nonzero()[:, 0].tolist() if self._leader else []
        own = direction.nan_to_num(1.0) if led else direction
        proposal = self._channel.moved(scene.ball, own, partial(scene.traced, self._forced))
        if self._leader and led:
            return scene.on_rows(led, self._leader.propose).where(direction[:, :1].isnan(), proposal)
        return proposal

    def leaders(self, hold: int, features: np.ndarray) -> np.ndarray:
        """As an `Incumbent`: the push of NaNs, which stands for whatever the leader does."""
        return np.full(self.size, np.nan, np.float32)

    def _forced(self, scene: Scene, direction: Tensor) -> Tensor:
        ball = scene.ball
        objective = objectives.along(direction)
        slope = slope_of(scene, objective)
        has_gradients = self._steps and scene.models[0].gradients
        delta = from_clean(scene, slope, self._steps) if has_gradients else ball.zeros()
        if not has_gradients or ball.shape[1] <= _SMALL_SURFACE:
            # Halving reaches every single number after twice as many queries as there are numbers.
            queries = _QUERIES if self._ties_numbers else max(_QUERIES, 2 * ball.shape[1])
            delta = by_sign_flips(scene, slope, delta.where(delta != 0, ball.even), queries)
        if not scene.discrete or len(scene.models) > 1:
            return delta
        # The victim's own action may win only in the middle of the ball, and lose in every corner.
        clean = scene.models[0].clean.actions
        lead = slope(ball.project(delta), False)[0].mean(0)
        return delta * ((lead > 0) | (lead >= objective(clean, clean))).unsqueeze(-1)


def _every_push(moves: Moves) -> np.ndarray | None:
    """One for each joint action, or both ways for one continuous action. None if there are too many to try them all."""
    if moves.size == 1:
        return np.array([[1], [-1]], np.float32)
    groups = moves.size // (moves.choices or 1)
    if not moves.choices or moves.choices**groups > _MOST_LISTED:
        return None
    joint = list(product(range(moves.choices), repeat=groups))
    return np.eye(moves.choices, dtype=np.float32)[joint, :].reshape(len(joint), moves.size)
