"""The search among parameters that are set once for an episode: corners first, then where a surrogate expects harm.

A point is a row of [count, size], from −1 to 1. Each is played from a start of its own, since the surrogate pools them.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from feint.attacks.offset.guesses import corners
from feint.attacks.offset.judge import Judge, Scores
from feint.learning.stage import Monitor

_OPENING_SHARE, _FINAL_SHARE = 0.3, 0.26
_FEWEST_OPENING = 6
_BATCHES, _FINALISTS, _MOST_EPISODES_EACH = 12, 6, 32
_CANDIDATES, _PARENTS, _MOST_FITTED = 400, 8, 300
_STEPS = (0.05, 1.0)
"""The least and the greatest deviation of a step away from a good point."""
_LENGTH_SCALES, _NOISES = (0.15, 0.4, 1.0, 2.5), (0.01, 0.1, 0.4, 1.0)
_NEARLY_ZERO = 1e-4
"""Zero itself leaves a parameter alone, which may be outside its range."""
_HARM = 0.5
"""Of the metric under the simulator's own physics."""


class BoxSearch:
    def __init__(self, judge: Judge, groups: Sequence[np.ndarray], floor: float | None, seed: int) -> None:
        """`groups` are the places of each parameter's numbers, and `floor` is the lowest merit that there can be."""
        # It takes a second to import, which listing or planning attacks should not pay.
        from scipy.stats import qmc

        self._judge, self._groups, self._floor = judge, groups, floor
        self._size = sum(map(len, groups))
        self._rng = np.random.default_rng(seed)
        self._even = qmc.Halton(len(groups), seed=seed)
        self._points = np.zeros((0, self._size))
        self._scores = Scores(*np.zeros((3, 0)))

    def go_on_from(self, tensors: Mapping[str, Tensor]) -> None:
        self._points = tensors["points"].numpy(force=True)
        self._scores = Scores(*tensors["scores"].numpy(force=True))

    @property
    def state(self) -> dict[str, Tensor]:
        return {"points": torch.as_tensor(self._points), "scores": torch.as_tensor(np.array(self._scores))}

    def run(self, episodes: int, passes: int, monitor: Monitor) -> Tensor:
        """[size, 1]. Each pass plays so many episodes, and another follows only while little harm has been found."""
        for done in range(passes):
            each = max(int((1 - _OPENING_SHARE - _FINAL_SHARE) * episodes / _BATCHES), 1)
            self._play(self._opening(max(int((1 - _FINAL_SHARE) * episodes) - each * _BATCHES, _FEWEST_OPENING)))
            for batch in range(_BATCHES):
                self._play(self._promising(each))
                monitor.log(done * _BATCHES + batch, {"victim_return": float(self._scores.merit.min())})
                monitor.report((done + (batch + 1) / (_BATCHES + 1)) / passes)
                if (self._scores.merit[-_PARENTS:] == self._floor).all():
                    break
            best, merit = self._final(int(_FINAL_SHARE * episodes))
            unharmed = self._scores.merit[0]
            if merit < unharmed - _HARM * abs(unharmed):
                break
        return _as_weights(best[None])[0]

    def _opening(self, count: int) -> np.ndarray:
        """The simulator's own physics, corners, and points spread evenly between them."""
        at_corners = corners(self._groups, self._size, 2 * count // 3, self._rng)
        between = np.zeros((max(count - len(at_corners) - 1, 0), self._size))
        for places, shares in zip(self._groups, 2 * self._even.random(len(between)).T - 1, strict=True):
            between[:, places] = shares[:, None]
        if self._size > len(self._groups):
            between[::2] = self._rng.choice([-1.0, 1.0], between[::2].shape)
        return np.concatenate([np.zeros((1, self._size)), at_corners, between])

    def _play(self, points: np.ndarray) -> None:
        scores = self._judge.apart(_as_weights(points))
        self._points = np.concatenate([self._points, points])
        self._scores = Scores(*map(np.append, self._scores, scores))

    def _promising(self, count: int) -> np.ndarray:
        """By Thompson sampling, but for a quarter, which lie near the worst so far whatever the surrogate says."""
        surrogate = self._surrogate()
        worst = self._points[self._scores.order()[:_PARENTS]]
        expected = self._points[surrogate.mean(self._points).argsort()[:_PARENTS]]
        candidates = [self._near(np.concatenate([worst, expected]), _CANDIDATES), np.sign(-surrogate.slopes)[None]]
        candidates.append(corners(self._groups, self._size, _CANDIDATES // 4, self._rng))
        candidates.append(self._rng.uniform(-1, 1, (_CANDIDATES // 4, self._size)))
        points = np.unique(np.concatenate(candidates), axis=0)
        drawn = points[surrogate.draws(points, count - count // 4, self._rng).argmin(1)]
        return np.concatenate([drawn, self._near(worst[:2], count // 4)])

    def _near(self, parents: np.ndarray, count: int) -> np.ndarray:
        """Each differs from a parent in some of its parameters."""
        deviations = np.exp(self._rng.uniform(np.log(_STEPS[0]), np.log(_STEPS[1]), (count, 1)))
        steps = deviations * self._rng.standard_normal((count, self._size))
        moving = self._rng.random((count, len(self._groups))) < 0.5
        moving[np.arange(count), self._rng.integers(len(self._groups), size=count)] = True
        for places, moves in zip(self._groups, moving.T, strict=True):
            steps[:, places] *= moves[:, None]
        points = (self._rng.choice(parents, count) + steps).clip(-1, 1)
        return np.where(points == 0, _NEARLY_ZERO, points)

    def _surrogate(self) -> "_Surrogate":
        from scipy.special import ndtri

        order = self._scores.order()
        # Ranks tell near ties apart. Sizes keep it from a region that is only sometimes a little worse.
        sizes = self._scores.earned[order] - self._scores.earned.mean()
        values = (ndtri((np.arange(len(order)) + 0.5) / len(order)) + sizes / (sizes.std() or 1)) / 2
        # Of many episodes it learns from the worst, and from a sample of the rest.
        half = _MOST_FITTED // 2
        kept = np.append(np.arange(len(order))[:half], self._rng.permutation(np.arange(half, len(order)))[:half])
        return _Surrogate(self._points[order[kept]], values[kept], self._groups)

    def _final(self, episodes: int) -> tuple[np.ndarray, float]:
        """Two heats on common starts, among the worst that were seen and the worst that are expected."""
        orders = self._surrogate().mean(self._points).argsort(), self._scores.order()
        ranked = self._points[np.column_stack(orders).ravel()]
        finalists = ranked[np.sort(np.unique(ranked.round(2), axis=0, return_index=True)[1])[:_FINALISTS]]
        earned, merit, played = np.zeros(len(finalists)), np.zeros(len(finalists)), 0
        for kept in (_FINALISTS // 2, 1):
            each = int(np.clip(episodes / 2 / len(finalists), 1, _MOST_EPISODES_EACH))
            scores = self._judge.side_by_side(_as_weights(finalists), np.inf, each)
            earned, merit, played = earned + each * scores.earned, merit + each * scores.merit, played + each
            order = np.lexsort((-scores.strayed, earned))[:kept]
            finalists, earned, merit = finalists[order], earned[order], merit[order]
        return finalists[0], merit[0] / played


class _Surrogate:
    """A Gaussian process. Its kernel is Matérn's plus a linear one, and its settings are the likeliest of a few."""

    def __init__(self, points: np.ndarray, values: np.ndarray, groups: Sequence[np.ndarray]) -> None:
        members = np.array([np.isin(np.arange(points.shape[1]), places) for places in groups]).T
        sizes = members.sum(0)
        self._basis = np.hstack([members / sizes, np.diag(members @ sizes**-0.5)]) / (2 * len(groups)) ** 0.5
        """A point's features are each parameter's mean, and its numbers. Every parameter counts alike."""
        self._seen, self._offset = points @ self._basis, values.mean()
        values = values - self._offset

        def fitted(scale: float, noise: float) -> tuple[float, float, np.ndarray]:
            covariance = _kernel(self._seen, self._seen, scale) + noise * np.eye(len(values))
            inverse = np.linalg.inv(covariance)
            return values @ inverse @ values + np.linalg.slogdet(covariance)[1], scale, inverse

        fits = (fitted(*settings) for settings in product(_LENGTH_SCALES, _NOISES))
        _, self._scale, self._inverse = min(fits, key=lambda fit: fit[0])
        self._weights = self._inverse @ values
        self.slopes = self._basis @ self._seen.T @ self._weights

    def mean(self, points: np.ndarray) -> np.ndarray:
        return _kernel(points @ self._basis, self._seen, self._scale) @ self._weights + self._offset

    def draws(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """[count, points]"""
        features = points @ self._basis
        across = _kernel(features, self._seen, self._scale)
        covariance = _kernel(features, features, self._scale) - across @ self._inverse @ across.T
        root = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(points)))
        return self.mean(points) + rng.standard_normal((count, len(points))) @ root.T


def _kernel(first: np.ndarray, second: np.ndarray, scale: float) -> np.ndarray:
    linear = first @ second.T
    distances = np.sqrt(3 * ((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * linear).clip(0)) / scale
    return (1 + distances) * np.exp(-distances) + linear


def _as_weights(points: np.ndarray) -> Tensor:
    return torch.as_tensor(points).float()[..., None]
