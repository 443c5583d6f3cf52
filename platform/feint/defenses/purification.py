"""Purification by diffusion, after Song et al.'s MimicDiffusion."""

from collections.abc import Set
from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import interpolate

from feint.attacks.needs import VictimNeed
from feint.base.seeds import Noise
from feint.base.settings import Count, NonNegative, Number
from feint.defenses.base import Defense, Filtered
from feint.defenses.diffusion import SIGMAS, Denoiser, Diffusion
from feint.learning.stage import Product
from feint.simulators.spaces import Picture
from feint.threat.surface import GREY_LEVELS
from feint.victims.policy import Policy


def guidance(estimate: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients, at the estimate, of its L1 distance from the given image: as it is, and enlarged four times.

    Where the two differ by more than ε, the first is the same whether or not the image was attacked.
    """
    with torch.enable_grad():
        gap = (estimate - given).detach().requires_grad_()
        enlarged = interpolate(gap, scale_factor=4, mode="bilinear").abs().sum() / 16
        return gap.detach().sign(), torch.autograd.grad(enlarged, gap)[0]


class MimicDiffusion(Defense):
    """Adds noise, and lets a diffusion model of the clean frames take it away, guided by L1 distances to the input."""

    needs: ClassVar[Set[VictimNeed]] = frozenset({"images"})
    draws: ClassVar[bool] = True

    diffusion: Diffusion = Diffusion()
    """The model."""
    sigma: Annotated[Number, Field(ge=SIGMAS[0], le=SIGMAS[1])] = 0.05
    """The noise that it starts from, on [0, 1]. The paper starts from pure noise, which needs a far larger model."""
    steps: Annotated[Count, Field(le=1000)] = 3
    """Of the reverse process."""
    guidance: NonNegative = 0.25
    """The length of each guiding step, in units of the next σ."""

    def stage(self) -> Diffusion:
        return self.diffusion

    def wrap(self, policy: Policy, product: Product | None) -> Policy:
        assert product is not None
        return Filtered(policy, Purifier(Denoiser.of(dict(product.tensors)), self, policy.recipe.stacked), self.draws)


class Purifier(nn.Module):
    def __init__(self, denoiser: Denoiser, settings: MimicDiffusion, stacked: bool) -> None:
        super().__init__()
        self.denoiser, self._settings, self._stacked = denoiser, settings, stacked

    def forward(self, images: Tensor, noise: Noise) -> Tensor:
        picture = Picture.of(tuple(images.shape[1:]), self._stacked)
        settings = self._settings
        given = picture.to_planes(images) / GREY_LEVELS
        sigmas = np.geomspace(settings.sigma, max(settings.sigma / 4, SIGMAS[0]), settings.steps).tolist()
        state = given + sigmas[0] * noise.normal(*picture.planes)
        for sigma, after in pairwise(sigmas):
            with torch.enable_grad():
                estimate = self.denoiser(state.requires_grad_(), sigma)
                (pull,) = torch.autograd.grad(estimate, state, torch.add(*guidance(estimate, given)))
            state = estimate.lerp(state, after / sigma).detach() - settings.guidance * after * pull
        return picture.from_planes(self.denoiser(state, sigmas[-1]).clamp(0, 1) * GREY_LEVELS)
