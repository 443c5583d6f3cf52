"""The recorder of how much an attack shows in an image."""

from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from feint.base.devices import to_host
from feint.base.trees import leaves
from feint.rollout.stepper import Transition
from feint.simulators.spaces import Picture
from feint.threat.surface import GREY_LEVELS, Surface

_WINDOW, _EVERY = 7, 32
Planes = TypeVar("Planes", np.ndarray, Tensor)
"""NumPy's on a CPU, where OpenCV is the faster; a tensor on a GPU, from which only the results are copied."""


def _window_means(values: Planes, side: int) -> Planes:
    if isinstance(values, Tensor):
        return avg_pool2d(values[None], side, 1, side // 2)[0]
    return cv2.blur(values, (side, side))


def ssim(first: Planes, second: Planes) -> Planes:
    """Wang et al.'s structural similarity of [planes, height, width] on [0, 1], over every whole 7 × 7 window.

    The planes are float64, and the result has no axis.
    """
    side = (min(_WINDOW, *first.shape[1:]) - 1) | 1
    x, y = (planes.reshape(-1, planes.shape[-1]) for planes in (first, second))
    edge = side // 2
    unbiased = side**2 / max(side**2 - 1, 1)
    mx, my, xx, yy, xy = (_window_means(values, side) for values in (x, y, x * x, y * y, x * y))
    structure = (2 * unbiased * (xy - mx * my) + 0.03**2) / (unbiased * (xx - mx**2 + yy - my**2) + 0.03**2)
    whole = (structure * (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)).reshape(first.shape)
    return whole[:, edge : first.shape[1] - edge, edge : first.shape[2] - edge].mean()


class Stealth:
    """MSE and SSIM at the first perturbed step of each episode, and at every 32nd after it."""

    def __init__(self, seeds: Sequence[int], surface: Surface, stacked: bool) -> None:
        self._paths, self._stacked = surface.paths, stacked
        self._attacked = np.zeros(len(seeds), int)
        self._measured: list[list[tuple[Tensor, Tensor]]] = [[] for _ in seeds]

    def record(self, transition: Transition, attack_seconds: float) -> None:
        attacked = transition.norm > 0
        for row in np.flatnonzero(attacked & (self._attacked[transition.episodes] % _EVERY == 0)):
            for path in self._paths:
                clean, seen = (
                    self._planes(leaves(tree)[path][row]) for tree in (transition.clean, transition.delivered)
                )
                error = ((seen - clean) ** 2).mean()
                similarity = ssim(clean, seen)
                self._measured[transition.episodes[row]].append((torch.as_tensor(error), torch.as_tensor(similarity)))
        self._attacked[transition.episodes] += attacked

    def _planes(self, image: Tensor) -> Any:
        planes = Picture.of(tuple(image.shape), self._stacked).to_planes(image)[0].detach().double()
        return (planes.numpy() if planes.is_cpu else planes) / GREY_LEVELS

    def rows(self) -> list[dict[str, float]]:
        episodes = to_host(tuple(map(tuple, self._measured)))
        means = (np.mean(measured, 0).tolist() if measured else () for measured in episodes)
        return [dict(zip(("mse", "ssim"), values, strict=False)) for values in means]
