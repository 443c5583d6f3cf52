"""EPS-AD (Zhang et al., 2023), with a Gaussian kernel in place of its trained one."""

from collections.abc import Callable, Sequence, Set
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import Collection
from feint.attacks.needs import VictimNeed
from feint.base.settings import Count
from feint.defenses.diffusion import Denoiser, Diffusion
from feint.detectors.base import Detector
from feint.detectors.states import Score
from feint.learning.features import gathered
from feint.learning.stage import Fitting, Product
from feint.simulators.spaces import Picture
from feint.threat.surface import GREY_LEVELS
from feint.victims.policy import Policy

_LEVELS = (0.01, 0.05)


def expected_score(denoise: Callable[[Tensor, float], Tensor], planes: Tensor, sigmas: Sequence[float]) -> Tensor:
    """[batch, size]: the mean over noisy copies of the model's score, less the noise's own term, whose mean is 0.

    Every image gets the same draws, so that they do not count as a difference.
    """
    rng = np.random.default_rng(0)
    total = torch.zeros_like(planes)
    for sigma in sigmas:
        noise = sigma * torch.as_tensor(rng.standard_normal(planes.shape[1:], np.float32))
        total += (denoise(planes + noise, sigma) - planes) / sigma**2
    return total.flatten(1) / len(sigmas)


class EPSAD(Detector):
    """The discrepancy between an image's expected score under a diffusion model and those of clean images."""

    needs: ClassVar[Set[VictimNeed]] = frozenset({"images"})

    diffusion: Diffusion = Diffusion()
    """The model."""
    copies: Annotated[Count, Field(le=1000)] = 3
    """Noisy copies of an image, with σ from 0.01 to 0.05."""
    references: Annotated[Count, Field(ge=2, le=10_000)] = 200
    """Clean images to compare with."""

    def collection(self) -> Collection:
        return self.diffusion.collection()

    def earlier(self) -> Diffusion:
        return self.diffusion

    def seconds(self, pixels: bool, models: int) -> float:
        return 20 + (self.states + self.references) * self.copies * 3e-3

    def _scores(self, denoiser: Denoiser, stacked: bool, images: Tensor) -> Tensor:
        planes = Picture.of(tuple(images.shape[1:]), stacked).to_planes(images) / GREY_LEVELS
        return expected_score(denoiser, planes, np.geomspace(*_LEVELS, self.copies).tolist())

    def learn(self, fitting: Fitting) -> Product:
        assert fitting.data is not None and fitting.earlier is not None
        denoiser = Denoiser.of(dict(fitting.earlier.tensors))
        stacked = fitting.arena.recipe.stacked
        clean = gathered(fitting.data, lambda window: window.clean, self.references)
        references = torch.cat([self._scores(denoiser, stacked, part) for part in clean.split(32)])
        width = float(torch.pdist(references).median()) or 1.0
        return Product({**fitting.earlier.tensors, "references": (references / width).half()}, {"bandwidth": width})

    def score(self, product: Product, policy: Policy) -> Score:
        tensors = dict(product.tensors)
        references = tensors.pop("references").float()
        denoiser = Denoiser.of(tensors)

        def kernel(rows: Tensor) -> Tensor:
            return (-torch.cdist(rows, references).double().square() / 2).exp()

        among = kernel(references).mean()
        return lambda images: (
            1
            + among
            - 2 * kernel(self._scores(denoiser, policy.recipe.stacked, images) / product.facts["bandwidth"]).mean(1)
        )
