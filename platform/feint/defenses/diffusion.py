"""A small diffusion model of a victim's clean frames. Purification and EPS-AD share it.

Noise is added without scaling the image, x + σn on [0, 1], so the score is (denoised − noisy) / σ².
"""

import math
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle, silu

from feint.attacks.collection import Collection, FinalStage
from feint.base.seeds import Seed
from feint.base.settings import Count, Positive
from feint.learning.descent import Descent, descend, seeded
from feint.learning.features import gathered
from feint.learning.stage import Fitting, Product
from feint.simulators.spaces import Picture
from feint.threat.surface import GREY_LEVELS

SIGMAS = (0.004, 0.3)
"""The range of noise that it learns to remove."""
CLEAN_EPISODES = {"mix": ["none"], "episodes": 8, "switch_every": 0}
_BLOCK, _KEPT, _SPREAD = 4, 8192, 0.03


class Denoiser(nn.Module):
    """Residual convolutions over blocks of 4 × 4 pixels, scaled for each σ as Karras et al. do."""

    mean: Tensor

    def __init__(self, planes: tuple[int, ...], width: int, blocks: int) -> None:
        super().__init__()
        depth = planes[0] * _BLOCK**2
        grid = [-(-side // _BLOCK) for side in planes[1:]]
        self.register_buffer("mean", torch.zeros(planes))
        self.first = nn.Conv2d(depth, width, 1)
        self.last = nn.Conv2d(width, 2 * depth, 1)
        self.place = nn.Parameter(torch.zeros(width, *grid))
        self.level = nn.Parameter(torch.randn(width, 1, 1) / 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Conv2d(width, width, 3, 1, 1), nn.SiLU(), nn.Conv2d(width, width, 1))
            for _ in range(blocks)
        )
        nn.init.zeros_(self.last.weight)

    @classmethod
    def of(cls, tensors: dict[str, Tensor]) -> "Denoiser":
        blocks = len({name.split(".")[1] for name in tensors if name.startswith("blocks.")})
        with seeded(0):
            network = cls(tuple(tensors["mean"].shape), len(tensors["level"]), blocks)
        network.load_state_dict(tensors)
        return network.requires_grad_(False)

    def forward(self, noisy: Tensor, sigma: Tensor | float) -> Tensor:
        """The clean planes that it expects. It gates the input, so that a still background can come out exactly."""
        sigma = torch.as_tensor(sigma).reshape(-1, 1, 1, 1)
        (height, width) = noisy.shape[2:]
        centred = noisy - self.mean
        total = (sigma**2 + _SPREAD**2).sqrt()
        blocks = pixel_unshuffle(pad(centred / total, (0, -width % _BLOCK, 0, -height % _BLOCK)), _BLOCK)
        hidden = self.first(blocks.contiguous(memory_format=torch.channels_last)) + self.place
        hidden = hidden + self.level * (sigma / _SPREAD).log()
        for block in self.blocks:
            hidden = hidden + block(hidden)
        gate, rest = pixel_shuffle(self.last(silu(hidden)), _BLOCK)[..., :height, :width].chunk(2, 1)
        size = 2 * centred.abs() / total - 4
        return self.mean + (gate + size).sigmoid() * centred + sigma * _SPREAD / total * rest


class Diffusion(FinalStage):
    """A defence and a detector with the same settings here share one fit."""

    shared_as: ClassVar[str] = "diffusion"

    data: Collection = Collection()
    """Clean play: 8 episodes unless given."""
    updates: Count = 1500
    """Of the denoiser."""
    batch: Annotated[Count, Field(le=4096)] = 16
    """Observations in an update."""
    width: Annotated[Count, Field(le=2048)] = 64
    """Channels of its convolutions."""
    blocks: Annotated[Count, Field(le=64)] = 2
    """Residual blocks."""
    learning_rate: Positive = 4e-3
    """Adam's."""
    seed: Seed = 0
    """Of the weights and the noise."""

    def collection(self) -> Collection:
        return self.data.sized(True, frozenset(), CLEAN_EPISODES)

    def seconds(self, pixels: bool, models: int) -> float:
        return self.updates * self.batch * 3e-3 * self.blocks * (self.width / 64) ** 2

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.data is not None
        kept = gathered(fitting.data, lambda window: window.clean, _KEPT)
        picture = Picture.of(tuple(kept.shape[1:]), fitting.arena.recipe.stacked)
        frames = picture.to_planes(kept)
        with seeded(self.seed):
            network = Denoiser(picture.planes, self.width, self.blocks)
        network.mean.copy_(frames[:: -(-len(frames) // 512)].median(0).values / GREY_LEVELS)

        def losses(rng: np.random.Generator) -> dict[str, Tensor]:
            clean = frames[torch.as_tensor(rng.integers(len(frames), size=self.batch))] / GREY_LEVELS
            sigma = torch.empty(self.batch, 1, 1, 1).uniform_(*map(math.log, SIGMAS)).exp()
            error = network(clean + sigma * torch.randn_like(clean), sigma) - clean
            return {"denoising_loss": (error.square() * (sigma**-2 + _SPREAD**-2)).mean()}

        descend(network, losses, Descent.of(self, fitting.monitor))
        return Product(network.state_dict(), {})
