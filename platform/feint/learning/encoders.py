"""Turns observations and actions of any space into vectors, for the networks that attacks learn."""

import math
from itertools import pairwise

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.trees import Tree, leaves
from feint.datasets.layout import BLOCK
from feint.datasets.reader import Dataset
from feint.rollout.arena import Arena
from feint.simulators.spaces import Picture, is_image, space_tree
from feint.threat.channels.base import Moves

PATCH = 14
_SAMPLED_WINDOWS = 48


def finite(readings: Tensor) -> Tensor:
    """With 0 for each that is infinite or NaN. A victim may cope with those, and an attacker's network would not."""
    return readings.nan_to_num(0, 0, 0) if readings.is_floating_point() else readings


class Standardiser(nn.Module):
    """Subtracts each number's mean. Pixels share one deviation, since most of a screen never changes."""

    mean: Tensor
    gain: Tensor
    _sums: Tensor

    def __init__(self, shape: tuple[int, ...], shared: bool = False, ongoing: bool = False) -> None:
        """An `ongoing` one keeps its sums in a checkpoint, and so can go on observing."""
        super().__init__()
        self._shared = shared
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("gain", torch.ones(shape))
        self.register_buffer("_sums", torch.zeros(3, *shape, dtype=torch.float64), persistent=ongoing)

    @property
    def count(self) -> int:
        """Of the values that it has observed."""
        return int(self._sums.flatten()[0])

    def observe(self, values: Tensor) -> None:
        values = finite(values).double()
        self._sums += torch.stack([torch.full_like(values[0], len(values)), values.sum(0), (values**2).sum(0)])
        count, total, squares = self._sums
        variance = (squares / count - (total / count) ** 2).clamp_min(0)
        std = (variance.mean() if self._shared else variance).sqrt()
        self.mean.copy_(total / count)
        self.gain.copy_(torch.where(std > 1e-6 * (1 + self.mean.abs()), 1 / std, 1))

    def forward(self, values: Tensor) -> Tensor:
        standard = ((values if self._shared else finite(values)).float() - self.mean).mul_(self.gain)
        return standard if self._shared else standard.clamp_(-10, 10)


class PatchEncoder(nn.Module):
    """Square patches attend to each other, as in a vision transformer, and are pooled by one linear map."""

    def __init__(self, picture: Picture, width: int, patch_width: int) -> None:
        super().__init__()
        self._picture = picture
        channels, *sides = picture.planes
        self._grid = [-(-side // PATCH) for side in sides]
        self.embed = nn.Linear(channels * PATCH**2, patch_width)
        self.position = nn.Parameter(0.02 * torch.randn(math.prod(self._grid), patch_width))
        self.attend = nn.TransformerEncoderLayer(
            patch_width, patch_width // 16, 2 * patch_width, 0.0, batch_first=True, norm_first=True
        )
        self.pool = nn.Linear(self.position.numel(), width)

    def forward(self, leaf: Tensor) -> Tensor:
        image = self._picture.to_planes(leaf)
        (rows, columns) = self._grid
        padding = [0, columns * PATCH - image.shape[-1], 0, rows * PATCH - image.shape[-2]]
        if any(padding):
            image = nn.functional.pad(image, padding)
        patches = image.reshape(len(image), -1, rows, PATCH, columns, PATCH).permute(0, 2, 4, 1, 3, 5)
        tokens = self.embed(patches.reshape(len(image), rows * columns, -1)) + self.position
        return self.pool(self.attend(tokens).flatten(1))


class ObservationEncoder(nn.Module):
    """One vector of `width` for each observation: the sum over its leaves, images by patches and the rest by an MLP."""

    def __init__(self, arena: Arena, width: int, patch_width: int) -> None:
        super().__init__()
        found = leaves(space_tree(arena.spaces[0]))
        self._paths = list(found)
        self.standardisers = nn.ModuleList(Standardiser(space.shape, is_image(space)) for space in found.values())
        self.encoders = nn.ModuleList(
            PatchEncoder(Picture.of(space.shape, arena.recipe.stacked), width, patch_width)
            if is_image(space)
            else nn.Sequential(_Flat(), *mlp(math.prod(space.shape), 2 * width, width))
            for space in found.values()
        )
        self.norm = nn.LayerNorm(width)

    def calibrate(self, data: Dataset) -> None:
        """Take the statistics of observations from windows spread evenly over the data."""
        for step in np.linspace(0, len(data), _SAMPLED_WINDOWS, endpoint=False).astype(int).tolist():
            episode, start = data.locate(step)
            found = leaves(data.window(episode, start, start + BLOCK // 2).seen)
            for path, standardiser in zip(self._paths, self.standardisers, strict=True):
                assert isinstance(standardiser, Standardiser)
                standardiser.observe(found[path])

    def standard(self, observation: Tree) -> dict[str, Tensor]:
        found = leaves(observation)
        return {path: scale(found[path]) for path, scale in zip(self._paths, self.standardisers, strict=True)}

    def forward(self, standard: dict[str, Tensor]) -> Tensor:
        return self.norm(sum(encode(standard[path]) for path, encode in zip(self._paths, self.encoders, strict=True)))


class _Flat(nn.Module):
    def forward(self, leaf: Tensor) -> Tensor:
        return leaf.reshape(len(leaf), -1)


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class ActionCode:
    """Discrete actions one-hot, and continuous ones on [−1, 1] where they have bounds."""

    def __init__(self, space: gymnasium.Space) -> None:
        self.choices = 0
        self._shape = space.shape or ()
        if isinstance(space, spaces.Box):
            bounded = space.bounded_below & space.bounded_above & (space.high > space.low)
            low, high = (torch.tensor(np.where(bounded, *pair)).float() for pair in ((space.low, -1), (space.high, 1)))
            self._bounds = torch.tensor(space.low).float(), torch.tensor(space.high).float()
            self._middle = (low + high) / 2
            self._half = (high - low) / 2
        else:
            self.choices = int(space.n if isinstance(space, spaces.Discrete) else space.nvec.max())  # type: ignore[attr-defined]
        self.size = math.prod(self._shape) * (self.choices or 1)

    def __call__(self, actions: Tensor) -> Tensor:
        """[batch, size]"""
        if self.choices:
            # `one_hot` reads the actions to check them, and so cannot be traced.
            return (actions.unsqueeze(-1) == torch.arange(self.choices)).reshape(len(actions), self.size).float()
        return ((actions.float() - self._middle) / self._half).reshape(len(actions), self.size)

    def decode(self, codes: Tensor) -> Tensor:
        """The nearest valid actions."""
        if self.choices:
            return codes.reshape(len(codes), *self._shape, self.choices).argmax(-1)
        return (codes.reshape(len(codes), *self._shape) * self._half + self._middle).clamp(*self._bounds)


def moves_in(arena: Arena) -> Moves:
    """The channel's own, or else a direction for the policy's outputs."""
    code = ActionCode(arena.spaces[1])
    return arena.channel.moves or Moves(code.size, code.choices)
