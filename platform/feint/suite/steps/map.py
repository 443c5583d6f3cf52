"""The step that plays a grid of values of two parameters, with the rest of the threat left alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.recorders.parameters import Parameters
from feint.rollout.scene import Scene
from feint.rollout.variants import places_of
from feint.rollout.witness import Tape
from feint.suite.steps.base import Context
from feint.suite.steps.variants import VariantsStep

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
        shares = np.full((len(starts), arena.size), np.nan)
        for name, own in zip(self.parameters, levels, strict=True):
            shares[:, places_of(arena.channel)[name]] = own[:, None] / (LEVELS - 1)
        episodes = list(self._played(context, arena, shares, (self.origin.seeds.start + starts).tolist()))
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

    def _played(self, context: Context, arena: Arena, shares: np.ndarray, seeds: list[int]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(seeds), self.rows):
            batch = slice(start, start + self.rows)
            points, parameters = _Points(shares[batch]), Parameters(seeds[batch], arena.channel)
            stepper = self.origin.victims_stepper(context, arena)
            episodes = play(stepper, points, seeds[batch], *[parameters] * bool(parameters.names))
            for episode, recorded, proposal in zip(episodes, parameters.rows(), points.proposals, strict=True):
                yield episode | recorded | {"proposal": proposal}
            context.report(start / len(seeds))


class _Points:
    """A constant for each episode. A share runs from an entry's least to its most, and NaN leaves the entry alone."""

    proposals: Tensor

    def __init__(self, shares: np.ndarray) -> None:
        self._shares = torch.tensor(shares, dtype=torch.float32)

    def propose(self, scene: Scene) -> Tensor:
        if scene.time == 0:
            ball = scene.ball
            least, most = (ball.project(sign * ball.eps * ~self._shares.isnan()) for sign in (-1.0, 1.0))
            self.proposals = least.lerp(most, self._shares.nan_to_num())
        return self.proposals[scene.episodes]


def _value(arena: Arena, name: str, episodes: list[dict[str, Any]]) -> float:
    """As its channel records it. A bias is the error that was asked for."""
    places = places_of(arena.channel)[name]
    recorded = (episode["parameters"][name] for episode in episodes if name in episode["parameters"])
    return next(recorded, float(f"{(episodes[0]['proposal'] * arena.surface.scale)[places].mean():.6g}"))
