"""Which states a beam keeps: those that promise the lowest return, and the outermost of all that it has reached."""

from collections.abc import Sequence

import numpy as np

_RIDGE = 0.2
_COMPONENTS = 16
_DIRECTIONS_EACH = 8


def survivors(
    features: np.ndarray,
    promise: np.ndarray,
    rankings: Sequence[np.ndarray],
    width: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The indices of `width` states. Each ranking has as many places as the outermost have, for its lowest."""
    ranked = np.concatenate(
        [
            [promise.argmin()],
            *(np.argsort(values, kind="stable")[: width // (len(rankings) + 1)] for values in rankings),
            _outermost(features, promise, _DIRECTIONS_EACH * width, rng),
            rng.permutation(len(promise)),
        ]
    )
    firsts = np.unique(ranked, return_index=True)[1]
    return ranked[np.sort(firsts)[:width]]


def stalled(before: np.ndarray, after: np.ndarray, gained: np.ndarray) -> np.ndarray:
    """For each state, how many others have both moved less and given the victim less.

    To hold the victim in a bad place may be the worst course of all, whose states are neither outermost nor worst yet.
    """
    speed = np.linalg.norm((after - before) / (after.std(0) + 1e-6), axis=1)
    return ((speed < speed[:, None]) & (gained <= gained[:, None])).sum(1)


def _outermost(features: np.ndarray, promise: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each of `count` random directions, the state that lies furthest that way, with a bonus for a low promise.

    Where the dynamics are nearly linear, the earliest failure passes only through such corners of the reachable set.
    """
    points = _whitened(features)
    reach = rng.standard_normal((count, points.shape[1]), np.float32) @ points.T
    bonus = np.abs(rng.standard_normal((count, 1), np.float32)) * _standard(-promise)
    return (reach + bonus).argmax(1)


def _whitened(features: np.ndarray) -> np.ndarray:
    """The states that a budget can reach lie in a thin sheet, whose thin directions matter too."""
    scores, sizes, _ = np.linalg.svd(_standard(features), full_matrices=False)
    weights = np.sqrt(len(features)) * sizes / (sizes + _RIDGE * sizes[0] + 1e-12)
    return (scores * weights)[:, :_COMPONENTS].astype(np.float32)


def _standard(values: np.ndarray) -> np.ndarray:
    """Differences that are only rounding stay small."""
    exact = values.astype(np.float64)
    deviation = np.maximum(exact.std(0), 1e-6 * (1 + np.abs(exact).max(0)))
    return ((exact - exact.mean(0)) / deviation).astype(np.float32)
