"""The step that plays a grid of values of two parameters, with the rest of the threat left alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.recorders.parameters import Parameters
from feint.rollout.scene import Scene
from feint.rollout.witness import Tape
from feint.suite.steps.base import Context
from feint.suite.steps.variants import VariantsStep
from feint.threat.channels.base import OpenChannel

LEVELS = 9
"""Of each parameter, with both of its limits."""


@dataclass(frozen=True)
class Map(VariantsStep):
    """Every point is played from the seeds of `origin`. The result has the `axes` in their own units, the metric's
    `values` as [first, second, seed], and a `tape` of the worst point."""

    parameters: tuple[str, ...]

    @property
    def group(self) -> str:
        return "map parameters"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"parameters": self.parameters}

    def estimate(self) -> tuple[float, int]:
        return self.origin.seconds([self.origin.longest] * LEVELS**2 * len(self.origin.seeds)), 10_000

    def run(self, context: Context) -> dict[str, Any]:
        arena, metric = self.origin.arena(context), self.origin.metric
        shape = (LEVELS, LEVELS, len(self.origin.seeds))
        *levels, starts = np.indices(shape).reshape(len(shape), -1)
        grid = np.full((len(starts), arena.size), np.nan)
        for name, own in zip(self.parameters, levels, strict=True):
            grid[:, arena.channel.places[name]] = own[:, None] / (LEVELS - 1)
        episodes = list(self._played(context, arena, grid, (self.origin.seeds.start + starts).tolist()))
        worst = min(episodes, key=lambda episode: metric.severity([episode]))
        axes = {
            name: [_value(arena, name, [episodes[row] for row in np.flatnonzero(own == at)]) for at in range(LEVELS)]
            for name, own in zip(self.parameters, levels, strict=True)
        }
        return {
            "axes": list(axes.items()),
            "values": np.reshape(metric.values(episodes), shape).tolist(),
            "tape": Tape.of(torch.zeros(0), [worst["proposal"]]).text(),
        }

    def _played(self, context: Context, arena: Arena, grid: np.ndarray, seeds: list[int]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(seeds), self.rows):
            batch = slice(start, start + self.rows)
            points, parameters = _Points(arena.channel, grid[batch]), Parameters(seeds[batch], arena.channel)
            stepper = self.origin.victims_stepper(context, arena)
            episodes = play(stepper, points, seeds[batch], *[parameters] * bool(parameters.names))
            for episode, recorded, proposal in zip(episodes, parameters.rows(), points.proposals, strict=True):
                yield episode | recorded | {"proposal": proposal}
            context.report(start / len(seeds))


class _Points:
    """A constant for each episode, from fractions as `OpenChannel.evenly` takes them."""

    proposals: Tensor

    def __init__(self, channel: OpenChannel, fractions: np.ndarray) -> None:
        self._channel, self._fractions = channel, torch.tensor(fractions, dtype=torch.float32)

    def propose(self, scene: Scene) -> Tensor:
        if scene.time == 0:
            self.proposals = self._channel.evenly(scene.ball, self._fractions)
        return self.proposals[scene.episodes]


def _value(arena: Arena, name: str, episodes: list[dict[str, Any]]) -> float:
    """As its channel records it, or else the error that was asked for. Of several numbers it is the mean."""
    asked = (episodes[0]["proposal"] * arena.surface.scale)[arena.channel.places[name]].tolist()
    recorded = [
        value
        for episode in episodes
        for key, value in episode["parameters"].items()
        if key == name or (key.startswith(f"{name}.") and key not in arena.surface.sensors)
    ]
    return float(f"{round(fmean(recorded or asked), 9):.5g}")
