"""An evolution strategy over the weights of a `Pattern`, which judges them by the victim's returns alone."""

from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from cmaes import CMA, SepCMA
from torch import Tensor

from feint.attacks.offset.pattern import Pattern
from feint.learning.stage import Monitor
from feint.metrics import METRIC
from feint.rollout.stepper import Stepper

_TRIED, _TOLD = 30, 12
"""Candidates in a generation, and how many of the best the strategy hears of. Most others differ only by chance."""
_USUAL_GENERATIONS, _MOST_GENERATIONS = 16, 40
_USUAL_HORIZON = 500
_MOST_EPISODES_EACH = 8
_MOST_CORRELATED = 64
"""Weights. Of more, the strategy adapts only the variances."""
_FINALISTS = (14, 4)
_FINAL_SHARE = 0.25
"""Of the budget, spent on choosing among the finalists."""


class Scores(NamedTuple):
    """For each candidate, as means over the same episodes."""

    earned: np.ndarray
    strayed: np.ndarray
    """How far the victim got from its usual states. It ranks candidates that leave the same return."""

    def order(self) -> np.ndarray:
        return np.lexsort((-self.strayed, self.earned))


class Judge:
    """Plays candidates side by side, on new seeds each time, and counts the steps."""

    def __init__(self, stepper: Stepper, pattern: Pattern, first_seed: int) -> None:
        self._stepper, self._pattern = stepper, pattern
        self._seeds = count(first_seed)
        self.simulated = 0
        self._length = np.inf

    def scores(self, candidates: Tensor, steps: float, most_episodes: int, horizon: int) -> Scores:
        """On as many episodes as fit in about `steps`, at least one. Each is cut off after `horizon` steps."""
        pattern = self._pattern
        episodes = int(np.clip(steps / (len(candidates) * self._length), 1, most_episodes))
        weights = candidates.repeat_interleave(episodes, 0)
        earned = np.zeros(len(weights))
        strayed = torch.zeros(len(weights))
        before = self.simulated
        self._stepper.reset(list(islice(self._seeds, episodes)) * len(candidates))
        for _ in range(horizon):
            scene = self._stepper.scene()
            inputs = pattern.inputs(scene)
            strayed[scene.episodes] = strayed[scene.episodes].maximum(inputs.norm(dim=-1))
            proposal = scene.ball.even * pattern.entries(inputs, weights[scene.episodes])
            transition = self._stepper.step(proposal, compare=False)
            earned[transition.episodes] -= METRIC.signal(transition.reward)
            self.simulated += len(transition.episodes)
            if not self._stepper.running:
                break
        self._length = (self.simulated - before) / len(weights)
        return Scores(*(each.reshape(-1, episodes).mean(1) for each in (earned, strayed.numpy(force=True))))


def evolve(
    judge: Judge, start: Tensor, centre: Tensor, spread: Tensor, steps: int, seed: int, monitor: Monitor
) -> tuple[Tensor, float]:
    """The best weights found in about `steps` simulated steps, and by how much they beat `start`.

    The search begins round `centre`. Weights whose `spread` is 0 stay as they are there.
    """
    free = spread > 0
    size = int(free.sum())
    strategy = (CMA if size <= _MOST_CORRELATED else SepCMA)(np.zeros(size + 1), 1.0, seed=seed, population_size=_TOLD)

    def weights_of(points: np.ndarray) -> Tensor:
        """The strategy needs two dimensions, so it has a spare one."""
        shifts = torch.zeros(len(points), *start.shape)
        shifts[:, free] = torch.as_tensor(points[:, :size]).float()
        return centre + spread * shifts

    searching = (1 - _FINAL_SHARE) * steps
    generations = min(2 * size + 2, _MOST_GENERATIONS)
    horizon = int(max(searching / (_USUAL_GENERATIONS * _TRIED), min(_USUAL_HORIZON, searching / _TRIED), 1))
    leaders = []
    while judge.simulated < searching and strategy.generation < generations:
        points = np.array([strategy.ask() for _ in range(_TRIED)])
        if strategy.generation == 0:
            # A policy that reads the sum of many numbers moves only if nearly all are pushed the same way.
            points[:2] = [[1], [-1]]
        scores = judge.scores(weights_of(points), searching / _MOST_GENERATIONS, _MOST_EPISODES_EACH, horizon)
        order = scores.order()
        strategy.tell([(points[index], rank) for rank, index in enumerate(order[:_TOLD])])
        leaders += [(scores.earned[order[0]], points[order[0]]), (-np.inf, strategy.mean.copy())]
        monitor.log(strategy.generation, {"victim_return": METRIC.merit(float(np.median(scores.earned)))})
        monitor.report(min(judge.simulated / steps, 1))
    lowest = sorted(leaders[::2], key=lambda leader: leader[0])[: _FINALISTS[0] // 2]
    latest = leaders[-_FINALISTS[0] // 2 :]
    finalists = weights_of(np.array([point for _, point in (*latest, *lowest)]))
    for kept in (_FINALISTS[1], 1):
        entrants = torch.cat([start[None], finalists])
        scores = judge.scores(entrants, _FINAL_SHARE * steps / 2, 4 * _MOST_EPISODES_EACH, 2 * horizon)
        order = scores.order()[:kept]
        finalists = entrants[order.tolist()]
    return finalists[0], float(scores.earned[0] - scores.earned[order[0]])
