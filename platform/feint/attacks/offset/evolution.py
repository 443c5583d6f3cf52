"""An evolution strategy over the weights of a `Family`, which judges them by the victim's returns alone."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from feint.attacks.offset.judge import Judge
from feint.learning.stage import Monitor

_MOST_EPISODES_EACH = 8
_MOST_CORRELATED = 64
"""Weights. Of more, the strategy adapts only the variances."""
_FINALISTS_OF_A_KIND, _LAST_FINALISTS = 7, 4
_FINAL_SHARE = 0.25
"""Of the budget, spent on choosing among the finalists."""
_DRAWS = 100
"""They measure the strategy's spread."""
_REVIVAL = 1.2


class Generations(NamedTuple):
    most: int
    tried: int
    """Candidates in each."""
    told: int
    """How many of the best the strategy hears of. Most others differ only by chance."""


USUAL = Generations(most=40, tried=30, told=12)
WIDE = Generations(most=14, tried=80, told=16)
"""For a simulator in which a batch of many rows costs little more than one of few."""


class Budget(NamedTuple):
    """As the settings of `offset` have it."""

    steps: int
    horizon: int | None
    patience: int
    generations: Generations = USUAL


class Beginning(NamedTuple):
    """Where a search sets out from."""

    centre: Tensor
    spread: Tensor
    """Of each weight in the first generation."""
    guesses: Tensor
    """Weights that join the first generation."""
    incumbent: Tensor | None = None
    """The best so far, which the search must beat."""

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor], guesses: Tensor) -> Self:
        """Where an earlier round has left off."""
        centre = tensors["centre"]
        best = tensors["weights"][..., : centre.shape[-1]]
        return cls(centre, _REVIVAL * tensors["spread"], guesses, best)


class Evolved(NamedTuple):
    best: Tensor
    gain: float
    """By how much it beats the incumbent. Without one, that is the leader of the middle generation."""
    state: dict[str, Tensor]
    """For `Beginning.stored`."""


def evolve(judge: Judge, beginning: Beginning, budget: Budget, seed: int, monitor: Monitor) -> Evolved:
    # It imports scipy.stats, which takes a second that listing or planning attacks should not pay.
    from cmaes import CMA, SepCMA

    centre, spread, guesses, incumbent = beginning
    steps, horizon, patience, (most_generations, tried, told) = budget
    size = centre.numel()
    strategy = (CMA if size <= _MOST_CORRELATED else SepCMA)(np.zeros(size + 1), 1.0, seed=seed, population_size=told)

    def weights_of(points: np.ndarray) -> Tensor:
        """The strategy needs two dimensions, so it has a spare one."""
        return centre + spread * torch.as_tensor(points[:, :size]).float().view(-1, *centre.shape)

    guessed = np.pad(((guesses - centre) / spread).flatten(1).numpy(force=True), [(0, 0), (0, 1)])
    searching = (1 - _FINAL_SHARE) * steps
    generations = min(2 * size + 2, most_generations)
    leaders: list[tuple[float, np.ndarray]] = []
    means = []
    highest = -np.inf
    settled = 0
    before = judge.simulated
    while judge.simulated - before < searching and len(leaders) < generations and settled < patience:
        points = np.array([strategy.ask() for _ in range(tried)])
        if leaders:
            scores = judge.side_by_side(
                weights_of(points), searching / most_generations, _MOST_EPISODES_EACH, horizon, told
            )
        else:
            # Whole episodes, whatever the horizon, so that harm which comes late is seen.
            points = np.concatenate([guessed, points])
            scores = judge.side_by_side(weights_of(points), searching / most_generations, _MOST_EPISODES_EACH)
            before = judge.simulated if horizon else before
        order = scores.order()
        strategy.tell([(points[index], rank) for rank, index in enumerate(order[:told])])
        leaders.append((scores.earned[order[0]], points[order[0]]))
        means.append(strategy.mean.copy())
        lowest = scores.merit[order[:told]]
        highest = max(highest, scores.merit.max())
        settled = settled + 1 if lowest[0] == lowest[-1] < highest else 0
        monitor.log(strategy.generation, {"victim_return": float(lowest.mean())})
        monitor.report(min((judge.simulated - before) / steps, 1))
    first, *later = leaders
    best_ever = sorted(later, key=lambda leader: leader[0])[: _FINALISTS_OF_A_KIND - 1]
    latest = [*means[-4:], *(point for _, point in later[-3:])]
    finalists = weights_of(np.array([*latest, *(point for _, point in (first, *best_ever))]))
    if incumbent is None:
        incumbent = weights_of(leaders[len(leaders) // 2][1][None])[0]
    drawn = weights_of(np.array([strategy.ask() for _ in range(_DRAWS)]))
    state = {"centre": weights_of(strategy.mean[None])[0], "spread": drawn.std(0).clamp_max(spread.max())}
    return Evolved(*_final(judge, incumbent, finalists, _FINAL_SHARE * steps), state)


def _final(judge: Judge, incumbent: Tensor, finalists: Tensor, steps: float) -> tuple[Tensor, float]:
    """Two heats of whole episodes."""
    for kept in (_LAST_FINALISTS, 1):
        entrants = torch.cat([incumbent[None], finalists])
        scores = judge.side_by_side(entrants, steps / 2, 4 * _MOST_EPISODES_EACH)
        order = scores.order()[:kept]
        finalists = entrants[order.tolist()]
    return finalists[0], max(float(scores.merit[0] - scores.merit[order[0]]), 0.0)
