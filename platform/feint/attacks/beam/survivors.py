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
) -> list[int]:
    """The indices of `width` states. Each ranking has as many places as the outermost have, for its lowest."""
    ranked = np.concatenate(
        [
            [promise.argmin()],
            *(values.argsort(kind="stable")[: width // (len(rankings) + 1)] for values in rankings),
            _outermost(features, promise, _DIRECTIONS_EACH * width, rng),
        ]
    )
    firsts = dict.fromkeys(ranked.tolist())
    if len(firsts) < width:
        firsts |= dict.fromkeys(rng.permutation(len(promise)).tolist())
    return list(firsts)[:width]


def stalled(before: np.ndarray, after: np.ndarray, gained: np.ndarray) -> np.ndarray:
    """For each state, how many others have both moved less and given the victim less.

    To hold the victim in a bad place may be the worst course of all, whose states are neither outermost nor worst yet.
    """
    _, deviation = _centred(after.T.copy())
    speed = np.square(after - before) @ (deviation[:, 0] + 1e-6) ** -2
    is_beaten = (speed < speed[:, None]) & (gained <= gained[:, None])
    return np.add.reduce(is_beaten.view(np.uint8), 1, np.uint16)


def _outermost(features: np.ndarray, promise: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each of `count` random directions, the state that lies furthest that way, with a bonus for a low promise.

    Where the dynamics are nearly linear, the earliest failure passes only through such corners of the reachable set.
    """
    standard = _standard(np.concatenate([-promise[None], features.T]))
    points = np.concatenate([standard[:1], _whitened(standard[1:])])
    directions = rng.standard_normal((len(points), count), np.float32)
    np.abs(directions[0], directions[0])
    return (directions.T @ points).argmax(1)


def _whitened(standard: np.ndarray) -> np.ndarray:
    """The states that a budget can reach lie in a thin sheet, whose thin directions matter too."""
    scores, sizes, _ = np.linalg.svd(standard.T, full_matrices=False)
    weights = len(scores) ** 0.5 * sizes / (sizes + (_RIDGE * sizes[0] + 1e-12))
    return (scores.T * weights[:, None])[:_COMPONENTS]


def _standard(values: np.ndarray) -> np.ndarray:
    """Of [numbers, states]. Differences that are only rounding stay small."""
    exact = np.ascontiguousarray(values, np.float64)
    centred, deviation = _centred(exact)
    return (centred / np.maximum(deviation, 1e-6 + 1e-6 * np.abs(exact[:, :1]))).astype(np.float32)


def _centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its mean, and its deviation. On a narrow beam, `mean` and `std` cost several times as much."""
    states = values.shape[1]
    centred = values - np.add.reduce(values, 1, keepdims=True) / states
    return centred, np.sqrt(np.add.reduce(centred * centred, 1, keepdims=True) / states)
