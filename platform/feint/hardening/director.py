"""An adversary that learns beside the policy, from the policy's own trials, and so costs no steps of its own."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from feint.attacks import objectives
from feint.attacks.optimisers import from_clean, slope_of
from feint.learning.encoders import Standardiser, mlp, moves_in
from feint.learning.features import Features
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_WIDTH = 128


class Director:
    """It learns the slope of the advantage along each of the policy's outputs, and pushes them down that slope.

    As in PA-AD, it chooses the direction, and one gradient step finds the perturbation.
    """

    def __init__(self, arena: Arena, usual: Tensor) -> None:
        """`usual` are the features of states that the policy often meets."""
        self._features = Features(arena)
        standard = Standardiser(usual.shape[1:])
        standard.observe(usual)
        self._slope = nn.Sequential(standard, mlp(usual.shape[1], _WIDTH, _WIDTH, moves_in(arena).size))
        self._optimiser = torch.optim.Adam(self._slope.parameters(), 1e-3)

    def propose(self, scene: Scene) -> Tensor:
        with torch.no_grad():
            direction = -self._slope(self._features(scene.observation))
        return from_clean(scene, slope_of(scene, objectives.along(direction)), 1)

    def learn(self, features: Tensor, departures: Tensor, advantages: Tensor, minibatches: Iterable[Tensor]) -> None:
        """`departures` say how each action that was tried differs from the policy's usual one."""
        for index in minibatches:
            predicted = (self._slope(features[index]) * departures[index]).sum(-1)
            self._optimiser.zero_grad()
            (predicted - advantages[index]).square().mean().backward()
            self._optimiser.step()
