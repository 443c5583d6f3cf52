"""The recorder of what a report shows of one episode: its rewards, and an attacked frame."""

import base64
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from feint.base.trees import leaves
from feint.rollout.stepper import Transition
from feint.simulators.spaces import Picture
from feint.threat.surface import Surface

_POINTS, _LATEST = 200, 100


def views(clean: Tensor, seen: Tensor, stacked: bool) -> list[np.ndarray]:
    """The newest frame of one image, clean and attacked, and their difference stretched round grey. Bytes, in BGR."""
    before, after = (image[-1] if stacked else image for image in (clean, seen))
    picture = Picture.of(tuple(before.shape), stacked=False)
    before, after = (picture.to_planes(image)[0].movedim(0, -1) for image in (before, after))
    change = after - before
    if before.shape[-1] != 3:
        before = before.amax(-1, True)
        after = after.amax(-1, True)
        change = change.gather(-1, change.abs().argmax(-1, True))
    stretched = 127.5 + 127.5 * change / change.abs().max().clamp_min(1e-9)
    return [x.flip(-1).expand(-1, -1, 3).round().numpy(force=True).astype(np.uint8) for x in (before, after, stretched)]


class Preview:
    """Of the first episode. The frame is the hundredth that was perturbed, or the last."""

    def __init__(self, surface: Surface | None, stacked: bool) -> None:
        self._path = surface.paths[0] if surface and surface.pixels else None
        self._stacked = stacked
        self._rewards = list[float]()
        self._attacked = 0
        self._shown: Transition | None = None

    def record(self, transition: Transition, attack_seconds: float) -> None:
        if transition.episodes[0] == 0:
            self._rewards.append(float(transition.reward[0]))
            if self._path is not None and transition.norm[0] and self._attacked < _LATEST:
                self._shown = transition
                self._attacked = self._attacked + 1

    def result(self) -> dict[str, Any]:
        """`rewards` are sums over `stride` steps, and `frames` is a PNG of the three views side by side."""
        stride = -(-len(self._rewards) // _POINTS)
        sums = np.add.reduceat(self._rewards, range(0, len(self._rewards), stride))
        found = {"stride": stride, "rewards": [float(f"{value:.5g}") for value in sums]}
        if self._shown is None or self._path is None:
            return found
        clean, seen = (leaves(tree)[self._path][0] for tree in (self._shown.clean, self._shown.delivered))
        png = cv2.imencode(".png", np.hstack(views(clean, seen, self._stacked)))[1]
        return found | {"frames": base64.b64encode(png.tobytes()).decode()}
