"""Coordinates for a surface that are few enough for an RL agent to choose."""

import torch
from torch import Tensor, nn

from feint.learning.descent import seeded

SAMPLES = 1024


class Basis(nn.Module):
    """A small surface's own numbers, or a large one's principal components. Both are standardised."""

    mean: Tensor
    deviation: Tensor
    axes: Tensor | None

    def __init__(self, size: int, limit: int) -> None:
        super().__init__()
        self.size = min(size, limit)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(self.size))
        self.register_buffer("axes", torch.zeros(limit, size) if size > limit else None)

    def learn(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(0))
        if self.axes is not None:
            with seeded(0):
                found = torch.svd_lowrank(samples - self.mean, min(self.size, len(samples)), 4)[2].T
            self.axes[: len(found)] = found
        deviation = self(samples).square().mean(0).sqrt()
        self.deviation.copy_(deviation.where(deviation > 1e-4 * deviation.max(), float(deviation.max()) or 1))

    def forward(self, values: Tensor) -> Tensor:
        centred = values - self.mean
        return (centred if self.axes is None else centred @ self.axes.T) / self.deviation

    def shift(self, coordinates: Tensor) -> Tensor:
        """The change of values that this change of coordinates stands for."""
        scaled = coordinates * self.deviation
        return scaled if self.axes is None else scaled @ self.axes

    def pattern(self, weights: Tensor) -> Tensor:
        """A mixture of the axes, whose entries are about as large as the weights."""
        return weights if self.axes is None else weights @ self.axes * (len(self.mean) / self.size) ** 0.5
