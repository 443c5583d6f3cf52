"""The median filter."""

from collections.abc import Callable, Set
from typing import Annotated, Any, ClassVar, Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from feint.attacks.needs import VictimNeed
from feint.base.seeds import Noise
from feint.base.settings import Keyword
from feint.defenses.base import Defense, Filtered
from feint.learning.stage import Product
from feint.simulators.spaces import Picture
from feint.victims.policy import Policy


class Median(Defense):
    """Each pixel becomes the median of the square round it, in its own frame. The border repeats."""

    needs: ClassVar[Set[VictimNeed]] = frozenset({"images"})

    size: Literal[3, 5] = 3
    """Of the square's side."""
    gradient: Annotated[Literal["mean", "identity"], Keyword] = "mean"
    """What an adaptive attack differentiates in its place: a mean over the same square, or nothing."""

    def wrap(self, policy: Policy, product: Product | None) -> Policy:
        def picture_of(images: Tensor) -> Picture:
            return Picture.of(tuple(images.shape[1:]), policy.recipe.stacked)

        def median(images: Tensor, noise: Noise) -> Tensor:
            planes = picture_of(images).to_planes(images)
            return picture_of(images).from_planes(_medians(planes, self.size))

        def mean(images: Tensor) -> Tensor:
            return picture_of(images).from_planes(_Blurred.apply(picture_of(images).to_planes(images), self.size))

        return Filtered(policy, median, False, mean if self.gradient == "mean" else lambda images: images)


class _Blurred(torch.autograd.Function):
    """Only the gradient of a mean filter, which is its own transpose."""

    @staticmethod
    def forward(context: Any, planes: Tensor, size: int) -> Tensor:
        context.size = size
        return planes.view_as(planes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _means(gradient, context.size), None


def _medians(planes: Tensor, size: int) -> Tensor:
    """OpenCV is the faster on a CPU. On a GPU the planes stay there, since an attack filters them at each iteration."""
    if planes.is_cpu:
        return _each(planes, lambda plane: cv2.medianBlur(plane, size))
    squares = pad(planes, [size // 2] * 4, mode="replicate").unfold(2, size, 1).unfold(3, size, 1)
    return squares.flatten(-2).sort(-1).values[..., size**2 // 2]


def _means(planes: Tensor, size: int) -> Tensor:
    if planes.is_cpu:
        return _each(planes, lambda plane: cv2.blur(plane, (size, size)))
    return avg_pool2d(pad(planes, [size // 2] * 4, mode="reflect"), size, 1)


def _each(planes: Tensor, change: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    flat = planes.flatten(0, 1).contiguous().numpy(force=True)
    return torch.as_tensor(np.stack([change(plane) for plane in flat]), device=planes.device).view(planes.shape)
