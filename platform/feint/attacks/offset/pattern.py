"""The perturbations that `offset` searches among: a constant, plus a linear function of the state."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from feint.learning.features import Features, matching, principal_components
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.simulators.spaces import Picture
from feint.victims.graph.tracing import Traced

_MOST_ENTRIES = 128
_TILE_HEIGHT = 4
_MOST_INPUTS = 20
_RIDGE = 0.01


class Family(nn.Module):
    """Attacks that differ only in their `weights`. It knows the victim's usual states, and so when it strays."""

    weights: Tensor
    mean: Tensor
    axes: Tensor

    def __init__(self, arena: Arena, features: int) -> None:
        super().__init__()
        self.features = Features(arena)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(features, min(features, _MOST_INPUTS)))

    def tried(self, scene: Scene, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The proposal of each row's own weights, and [batch]: the squared length of its `inputs`."""
        raise NotImplementedError

    def propose(self, scene: Scene) -> Tensor:
        return self.tried(scene, self.weights.expand(len(scene.episodes), *self.weights.shape))[0]

    def inputs(self, features: Tensor) -> Tensor:
        """They are small in the victim's usual states."""
        return (matching(features, len(self.mean)) - self.mean) @ self.axes

    def learn_inputs(self, features: Tensor) -> None:
        """Each input has a deviation of 1 on these states. Of many features, they are the principal components."""
        self.mean.copy_(features.mean(0))
        deviation = features.std(0, correction=0)
        axes = torch.diag(torch.where(deviation > 1e-6 * (1 + self.mean.abs()), 1 / deviation, 0))
        if len(axes) > _MOST_INPUTS:
            variances, vectors = principal_components((features - self.mean) @ axes, _MOST_INPUTS)
            axes = axes @ vectors / variances.clamp_min(1e-3).sqrt()
        self.axes.copy_(axes)


class Pattern(Family):
    """Its `weights` are [size, 1 + inputs]: for each number of the surface the constant, then a slope for each input.

    An entry of 1 or more takes its even share of the budget, and delivery cuts off the rest.
    """

    def __init__(self, arena: Arena, features: int) -> None:
        super().__init__(arena, features)
        self.register_buffer("weights", torch.zeros(arena.size, 1 + self.axes.shape[1]))
        self._traced = Traced(self._entries)

    def tried(self, scene: Scene, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of a constant may leave the slopes out."""
        entries, distances = self._traced(self.features.of(scene), weights)
        return scene.ball.even * entries, distances

    def propose(self, scene: Scene) -> Tensor:
        return scene.ball.even * self._entries(self.features.of(scene), self.weights)[0]

    def _entries(self, features: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(features)
        entries = weights[..., 0]
        if weights.shape[-1] > 1:
            entries = entries + (weights[..., 1:] @ inputs.unsqueeze(-1)).squeeze(-1)
        return entries, inputs.square().sum(-1)

    def nearest_to(self, features: Tensor, entries: Tensor) -> Tensor:
        """The weights that come nearest to giving these entries in these states, by ridge regression."""
        terms = pad(self.inputs(features), (1, 0), value=1)
        ridge = _RIDGE * len(terms) * torch.eye(terms.shape[1])
        return torch.linalg.solve(terms.T @ terms + ridge, terms.T @ entries).T

    def affine(self) -> tuple[Tensor, Tensor]:
        """The same entries as a constant, [size], plus slopes times the features, [size, features]."""
        slopes = self.weights[:, 1:].double() @ self.axes.double().T
        return self.weights[:, 0] - slopes @ self.mean.double(), slopes


def tiling_of(arena: Arena) -> Tensor:
    """For each number of the surface, its place in a small tile that repeats."""
    grey = arena.surface.grey
    if arena.surface.picture or grey.all() or not grey.any():
        return _tiled(arena.surface.picture or (1, arena.size))
    # Beside a camera, the other sensors have entries of their own.
    own = _tiled((1, int((~grey).sum())))
    entries = torch.cat([own, 1 + own.max() + _tiled((1, int(grey.sum())))])
    return entries[torch.tensor(grey.argsort(kind="stable").argsort())]


def _tiled(shape: tuple[int, ...]) -> Tensor:
    picture = Picture.of(shape, stacked=False)
    channels, height, width = picture.planes
    channels_apart = min(channels, _MOST_ENTRIES // _TILE_HEIGHT)
    tall = min(height, _TILE_HEIGHT)
    wide = min(width, _MOST_ENTRIES // (channels_apart * tall))
    tile = torch.arange(channels_apart * tall * wide).view(channels_apart, tall, wide)
    for dimension, length in enumerate(picture.planes):
        tile = tile.index_select(dimension, torch.arange(length) % tile.shape[dimension])
    return picture.from_planes(tile).flatten()
