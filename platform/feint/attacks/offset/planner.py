"""Holds in each episode the constant that is worst from its own start, as found on copies of it."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feint.rollout import collect
from feint.rollout.scene import Scene

_SPREADS = (None, 0.6, 0.2)
"""Of each generation round the worst so far. The first is drawn from everywhere, and most of it from the corners."""
_FEWEST, _MOST, _SEEDS = 3, 64, 2**24


@dataclass
class Planner:
    fitted: Tensor
    """The constant that is worst on average, in even shares of ε."""
    episodes: float
    """That it may play on the copies of each."""
    _held: Tensor = field(init=False)

    def propose(self, scene: Scene) -> Tensor:
        scene.measures["simulated_steps"] = torch.zeros(len(scene.episodes))
        if scene.time == 0:
            seeds = (scene.noise.uniform() * _SEEDS).long().tolist()
            held, simulated = zip(*(self._sought(scene, *pair) for pair in enumerate(seeds)), strict=True)
            self._held = torch.stack(held)
            scene.measures["simulated_steps"] = torch.tensor(simulated)
        return scene.ball.even * self._held[scene.episodes]

    def _sought(self, scene: Scene, row: int, seed: int) -> tuple[Tensor, int]:
        """Also gives the steps that it has simulated."""
        assert scene.branch is not None
        rng = np.random.default_rng(seed)
        count = int(np.clip(self.episodes / len(_SPREADS), _FEWEST, _MOST))
        worst, simulated = self.fitted, 0
        for spread in _SPREADS:
            draws = torch.as_tensor(rng.standard_normal((count - 1, len(worst)), np.float32))
            varied = 2 * draws if spread is None else worst.clamp(-1, 1) + spread * draws
            tried, earned = torch.cat([worst[None], varied]), np.zeros(count)
            copies = scene.branch([row] * count, [seed] * count)
            for _, step in collect(copies, partial(_holding, tried)):
                earned[step.episodes] += step.earned
                simulated += len(step.episodes)
            worst = tried[int(earned.argmin())]
        return worst, simulated


def _holding(constants: Tensor, scene: Scene) -> Tensor:
    return scene.ball.even * constants[scene.episodes]
