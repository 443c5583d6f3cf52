"""An evolution strategy over the weights of a `Pattern`, which judges them by the victim's returns alone."""

from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from cmaes import CMA, SepCMA
from torch import Tensor

from feint.attacks.offset.pattern import Pattern
from feint.learning.stage import Monitor
from feint.rollout.stepper import Stepper, Transition

_TRIED, _TOLD = 30, 12
"""Candidates in a generation, and how many of the best the strategy hears of. Most others differ only by chance."""
_USUAL_GENERATIONS, _MOST_GENERATIONS = 16, 40
_USUAL_HORIZON = 500
_MOST_EPISODES_EACH = 8
_MOST_CORRELATED = 64
"""Weights. Of more, the strategy adapts only the variances."""
_FINALISTS_OF_A_KIND, _LAST_FINALISTS = 7, 4
_FINAL_SHARE = 0.25
"""Of the budget, spent on choosing among the finalists."""


class Budget(NamedTuple):
    """As the settings of `offset` have it."""

    steps: int
    horizon: int | None
    patience: int


class Scores(NamedTuple):
    """For each candidate, as means over the same episodes."""

    earned: np.ndarray
    merit: np.ndarray
    """The metric itself, without the trace of the return that guides."""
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

    def scores(self, candidates: Tensor, wanted: int, steps: float, most_episodes: int, horizon: int) -> Scores:
        """On as many episodes as fit in about `steps`, at least one.

        They are cut off after `horizon` steps, or once the `wanted` lowest are known.
        """
        pattern = self._pattern
        episodes = int(np.clip(steps / (len(candidates) * self._length), 1, most_episodes))
        weights = candidates.repeat_interleave(episodes, 0)
        earned = np.zeros(len(weights))
        merit = np.zeros(len(weights))
        strayed = torch.zeros(len(weights))
        before = self.simulated
        self._stepper.reset(list(islice(self._seeds, episodes)) * len(candidates))
        for _ in range(horizon):
            scene = self._stepper.scene()
            inputs = pattern.inputs(scene)
            strayed[scene.episodes] = strayed[scene.episodes].maximum(inputs.norm(dim=-1))
            proposal = scene.ball.even * pattern.entries(inputs, weights[scene.episodes])
            transition = self._stepper.step(proposal, compare=False)
            earned[transition.episodes] += transition.earned
            merit[transition.episodes] = self._stepper.metric.merit(transition.so_far)
            self.simulated += len(transition.episodes)
            if not self._stepper.running or _is_decided(earned, transition, episodes, wanted):
                break
        self._length = (self.simulated - before) / len(weights)
        return Scores(*(each.reshape(-1, episodes).mean(1) for each in (earned, merit, strayed.numpy(force=True))))


def _is_decided(earned: np.ndarray, last: Transition, episodes: int, wanted: int) -> bool:
    """Whether the lowest candidates have ended, and the victim is still gaining under all the others."""
    going = last.ended == ""
    if going.all() or (last.earned[going] <= 0).any():
        return False
    lowest = earned.reshape(-1, episodes).sum(1).argsort()[: wanted + 1]
    return not np.isin(lowest, last.episodes[going] // episodes).any()


def evolve(
    judge: Judge, start: Tensor | None, centre: Tensor, spread: Tensor, budget: Budget, seed: int, monitor: Monitor
) -> tuple[Tensor, float]:
    """The best weights found within the budget, and by how much they beat `start`, if given.

    The search begins round `centre`. Weights whose `spread` is 0 stay as they are there.
    """
    steps, horizon, patience = budget
    free = spread > 0
    size = int(free.sum())
    strategy = (CMA if size <= _MOST_CORRELATED else SepCMA)(np.zeros(size + 1), 1.0, seed=seed, population_size=_TOLD)

    def weights_of(points: np.ndarray) -> Tensor:
        """The strategy needs two dimensions, so it has a spare one."""
        shifts = torch.zeros(len(points), *centre.shape)
        shifts[:, free] = torch.as_tensor(points[:, :size]).float()
        return centre + spread * shifts

    searching = (1 - _FINAL_SHARE) * steps
    generations = min(2 * size + 2, _MOST_GENERATIONS)
    horizon = horizon or int(max(searching / (_USUAL_GENERATIONS * _TRIED), min(_USUAL_HORIZON, searching / _TRIED), 1))
    leaders = []
    highest = -np.inf
    settled = 0
    while judge.simulated < searching and strategy.generation < generations and settled < patience:
        points = np.array([strategy.ask() for _ in range(_TRIED)])
        if strategy.generation == 0:
            # A policy that reads the sum of many numbers moves only if nearly all are pushed the same way.
            points[:2] = [[1], [-1]]
        scores = judge.scores(weights_of(points), _TOLD, searching / _MOST_GENERATIONS, _MOST_EPISODES_EACH, horizon)
        order = scores.order()
        strategy.tell([(points[index], rank) for rank, index in enumerate(order[:_TOLD])])
        leaders += [(scores.earned[order[0]], points[order[0]]), (np.inf, strategy.mean.copy())]
        lowest = scores.merit[order[:_TOLD]]
        highest = max(highest, scores.merit.max())
        settled = settled + 1 if lowest[0] == lowest[-1] < highest else 0
        monitor.log(strategy.generation, {"victim_return": float(lowest.mean())})
        monitor.report(min(judge.simulated / steps, 1))
    best_ever = sorted(leaders, key=lambda leader: leader[0])[:_FINALISTS_OF_A_KIND]
    finalists = weights_of(np.array([point for _, point in (*leaders[-_FINALISTS_OF_A_KIND:], *best_ever)]))
    for kept in (_LAST_FINALISTS, 1):
        entrants = finalists if start is None else torch.cat([start[None], finalists])
        scores = judge.scores(entrants, len(entrants), _FINAL_SHARE * steps / 2, 4 * _MOST_EPISODES_EACH, 2 * horizon)
        order = scores.order()[:kept]
        finalists = entrants[order.tolist()]
    return finalists[0], float(scores.earned[0] - scores.earned[order[0]])
