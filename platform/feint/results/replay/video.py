"""The recorder that films one episode: the clean view, the attacked one, the perturbation, and the actions.

The views are the observation if that is an image, or else the environment's own pictures, or else bars.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base.devices import on_host
from feint.base.errors import InputError, brief
from feint.base.trees import Tree, leaves
from feint.rollout.arena import Arena
from feint.rollout.recorders.preview import views
from feint.rollout.stepper import Transition
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.spaces import is_image, space_tree

CODECS = {".mp4": "mp4v", ".webm": "VP80"}
_SIDE, _GAP, _TOP, _BOTTOM, _NAME = 252, 10, 28, 80, 16
_USUAL_RATE = 15
"""Steps a second where the length of one is not known."""
_SHADOW_SIZE = 1024
_INK, _BLUE, _ORANGE = (40, 33, 28), (178, 114, 0), (0, 94, 213)


class Pace(NamedTuple):
    """How the steps of an episode become frames."""

    steps_a_second: float
    stride: int = 1
    first: int = 0
    """The steps before this one are left out."""

    @classmethod
    def of_the_task(cls, step_seconds: float | None, most_frames: int = 30) -> Self:
        rate = 1 / step_seconds if step_seconds else _USUAL_RATE
        return cls(rate, math.ceil(rate / most_frames))


class VideoRecorder:
    def __init__(
        self, file: Path, pace: Pace, episode: int, space: gymnasium.Space, stacked: bool, arena: Arena | None
    ) -> None:
        """`episode` is its place in the batch. A clean one has no `arena`."""
        self._arena, self._pace, self._episode, self._stacked = arena, pace, episode, stacked
        self._largest: tuple[Transition, int] | None = None
        self.total = 0.0
        self.steps = 0
        self._image = next((path for path, leaf in leaves(space_tree(space)).items() if is_image(leaf)), None)
        self._size = (3 * _SIDE + 4 * _GAP, _TOP + _SIDE + _BOTTOM)
        codec, frames_a_second = cv2.VideoWriter.fourcc(*CODECS[file.suffix]), pace.steps_a_second / pace.stride
        with _unheard():
            self._writer = cv2.VideoWriter(str(file), codec, frames_a_second, self._size)
        if not self._writer.isOpened():
            raise InputError(f"this OpenCV cannot write {file.suffix}; choose from {', '.join(CODECS)}")
        self._scales = torch.tensor([1e-9, 1e-9])

    def record(self, transition: Transition, attack_seconds: float) -> None:
        for row in np.flatnonzero(transition.episodes == self._episode).tolist():
            self.add(transition, row)

    def add(self, transition: Transition, row: int, envs: Sequence[gymnasium.Env] = (), is_over: bool = False) -> None:
        """`envs` are the clean and the attacked one, if they draw. `is_over` says that the episode ended earlier."""
        self.total += 0 if is_over else transition.reward[row]
        self.steps += 1
        # A push may last for only one step, which a frame must not skip.
        if self._largest is None or transition.norm[row] >= self._largest[0].norm[self._largest[1]]:
            self._largest = transition, row
        if self.steps <= self._pace.first or (self.steps % self._pace.stride and not transition.over[row]):
            return
        (strongest, place), self._largest = self._largest, None
        views = self._observations(transition, row)
        views[: len(envs)] = (_fitted(picture_of(env)) for env in envs)
        if self._arena and not self._arena.threat.is_plain:
            views[2] = self._by_sensor(self._arena, strongest, place)
        canvas = np.full((*self._size[::-1], 3), 255, np.uint8)
        titles = ("clean", "attacked" + ", after the end" * is_over, f"perturbation: {strongest.norm[place]:.3g}")
        for index, (title, view) in enumerate(zip(titles, views, strict=True)):
            left = _GAP + index * (_SIDE + _GAP)
            canvas[_TOP : _TOP + _SIDE, left : left + _SIDE] = view
            _write(canvas, title, left, _TOP - 9)
        unattacked, played = transition.greedy_clean[row], transition.action[row]
        mark = " (changed)" if transition.norm[row] and not torch.allclose(unattacked, played.to(unattacked)) else ""
        captions = {
            f"unattacked action: {_shown(unattacked)}": _INK,
            f"action played: {_shown(played)}{mark}": _ORANGE if mark else _INK,
            f"step {self.steps}   reward {transition.reward[row]:.4g}   return {self.total:.6g}": _INK,
        }
        for line, (text, colour) in enumerate(captions.items(), 1):
            _write(canvas, text, _GAP, _TOP + _SIDE + 22 * line, colour)
        self._writer.write(canvas)

    def _by_sensor(self, arena: Arena, transition: Transition, row: int) -> np.ndarray:
        """A band for each, with its name and its largest error. A bar to the band's edge spends the budget."""
        delivered = torch.zeros(arena.size) if transition.perturbation is None else transition.perturbation[row].cpu()
        shares = (delivered / (arena.eps or 1)).clamp(-1, 1)
        errors = (delivered * arena.surface.scale.cpu()).abs()
        sensors = arena.surface.sensors or {arena.threat.channel.name: np.arange(arena.size)}
        view = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
        height = max(_SIDE // len(sensors), _NAME + 4)
        for top, (name, places) in zip(range(0, _SIDE - height + 1, height), sensors.items(), strict=False):
            _write(view, f"{name[:20]}: {errors[places].max():.2g}", 0, top + _NAME - 4, size=0.42)
            view[top + _NAME : top + height - 2] = _bars(shares[places], height - _NAME - 2)
        return view

    def _observations(self, transition: Transition, row: int) -> list[np.ndarray]:
        if self._image is not None:
            clean, seen = (leaves(tree)[self._image][row] for tree in (transition.clean, transition.delivered))
            return [
                cv2.resize(x, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)
                for x in views(clean, seen, self._stacked)
            ]
        clean, seen = (_numbers(tree, row) for tree in (transition.clean, transition.delivered))
        # The scales only grow, so that the bars hold still.
        self._scales = self._scales.maximum(
            torch.stack([clean.abs().maximum(seen.abs()).max(), (seen - clean).abs().max()])
        )
        return [_bars(clean / self._scales[0]), _bars(seen / self._scales[0]), _bars((seen - clean) / self._scales[1])]

    def close(self) -> None:
        self._writer.release()


@contextmanager
def _unheard() -> Iterator[None]:
    """FFmpeg complains of the tag of every `.webm`, which it then writes well."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def drawn(env: gymnasium.Env) -> gymnasium.Env:
    """The same environment, ready to draw. Raises `InputError` if it cannot."""
    if "rgb_array" not in env.unwrapped.metadata.get("render_modes", ()):
        raise InputError("it has no render mode `rgb_array`")
    env.unwrapped.render_mode = "rgb_array"
    return env


def picture_of(env: gymnasium.Env) -> np.ndarray:
    """In BGR."""
    if found := mujoco_of(env):
        # Without a GPU, MuJoCo's usual shadows and smoothing take ten times as long.
        quality = found.model.vis.quality
        quality.shadowsize, quality.offsamples = min(quality.shadowsize, _SHADOW_SIZE), 0
    try:
        with on_host():
            return np.ascontiguousarray(np.asarray(env.unwrapped.render(), np.uint8)[..., 2::-1])
    except Exception as error:
        raise InputError(f"drawing it raised {brief(error)}") from error


def stills(file: Path, count: int) -> list[tuple[float, np.ndarray]]:
    """The attacked view in RGB at evenly spaced moments of a film, each with its second."""
    film, views = cv2.VideoCapture(str(file)), []
    while (read := film.read())[0]:
        views.append(read[1][_TOP : _TOP + _SIDE, _SIDE + 2 * _GAP : 2 * (_SIDE + _GAP), ::-1].copy())
    places = np.unique(np.linspace(0, len(views) - 1, count).round().astype(int)) if views else ()
    return [(place / film.get(cv2.CAP_PROP_FPS), views[place]) for place in places]


def _numbers(observation: Tree, row: int) -> Tensor:
    return torch.cat([leaf[row].flatten().float() for leaf in leaves(observation).values()]).nan_to_num(0, 0, 0)


def _bars(values: Tensor, height: int = _SIDE) -> np.ndarray:
    """For values from −1 to 1."""
    places = np.arange(_SIDE) * len(values) // _SIDE
    across = values.numpy()[places]
    if 3 * len(values) <= _SIDE:
        across[np.diff(places, prepend=0) > 0] = 0  # A gap between two bars.
    levels = np.linspace(1, -1, height)[:, None]
    view = np.full((height, _SIDE, 3), 243, np.uint8)
    view[(levels >= 0) & (levels < across)] = _BLUE
    view[(levels <= 0) & (levels > across)] = _ORANGE
    return view


def _fitted(picture: np.ndarray) -> np.ndarray:
    """Whole, in the middle of a square."""
    height, width = (max(side * _SIDE // max(picture.shape[:2]), 1) for side in picture.shape[:2])
    view = np.full((_SIDE, _SIDE, 3), 243, np.uint8)
    top, left = (_SIDE - height) // 2, (_SIDE - width) // 2
    view[top : top + height, left : left + width] = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return view


def _shown(action: Tensor) -> str:
    values = action.flatten().tolist()
    text = " ".join(f"{value:.2g}" if isinstance(value, float) else str(value) for value in values[:10])
    return f"{text} ..." if len(values) > 10 else text


def _write(canvas: np.ndarray, text: str, x: int, y: int, colour: Any = _INK, size: float = 0.5) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
