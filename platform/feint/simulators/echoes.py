"""Finds the numbers by which an observation shows an earlier action, whether scaled, clipped or one-hot."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from feint.simulators import spaces_of
from feint.simulators.custom import is_custom
from feint.simulators.masks import choices_in
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.spaces import AGENTS, TeamSpace, size_of
from feint.simulators.trial import trial_of

_FEWEST_SAMPLES = 8
_LEAST_BITS = 20
_ROUNDING = 1e-5
"""As a share of a number's largest value. What physics makes of an action is never so exact."""


class Echo(NamedTuple):
    """A number that is a function of one number of one action, and of nothing else."""

    place: int
    """In the flattened observation."""
    lag: int
    """0 for the action that has just been played."""
    source: int
    """In the flattened action."""
    curve: tuple[float, ...]
    """For a continuous action: the gain, the offset, the least and the most that is shown, and 1 if it first goes
    through tanh. For a discrete one: what is shown of each choice, or NaN where it was never played."""


@remembered
def echoes_of(recipe: Recipe) -> list[Echo]:
    """The libraries' own tasks show no command. Humanoid's actuator forces look like one, and are measured."""
    if not is_custom(recipe):
        return []
    observations, actions = spaces_of(recipe)
    trial = trial_of(recipe)
    found: dict[int, Echo] = {}
    for lag in range(trial.ages.max()):
        rows = np.flatnonzero(trial.ages > lag)
        if len(rows) < 2 * _FEWEST_SAMPLES:
            break
        played, shown = trial.actions[rows - lag], trial.readings[rows]
        columns = np.flatnonzero(np.isfinite(shown).all(0) & (shown != shown[0]).any(0))
        columns = columns[~np.isin(trial.numbers[columns], list(found))]
        if isinstance(actions, spaces.Box):
            curves = _lines(played, shown[:, columns], False) + _lines(np.tanh(played), shown[:, columns], True)
        else:
            curves = _tables(played.astype(int), shown[:, columns], choices_in(actions).max())
        for column, source, curve in curves:
            place = int(trial.numbers[columns[column]])
            found.setdefault(place, Echo(place, lag, source, tuple(map(float, curve))))
    if not isinstance(observations, TeamSpace):
        return list(found.values())
    # What an agent sees of another's action is what was really played.
    readings, commands = (size_of(space) // len(observations.names) for space in (observations[AGENTS], actions))
    return [echo for echo in found.values() if echo.place // readings == echo.source // commands]


def _lines(played: np.ndarray, shown: np.ndarray, squashed: bool) -> list[tuple[int, int, np.ndarray]]:
    """Each column is fitted to each number of the action, where it is at neither of its ends and so is not clipped."""
    least, most = shown.min(0), shown.max(0)
    inside = ((least < shown) & (shown < most)).astype(float)
    count = inside.sum(0).clip(1)[:, None]
    mean_shown = (inside * shown).sum(0)[:, None] / count
    mean_played = inside.T @ played / count
    covariance = (inside * shown).T @ played / count - mean_shown * mean_played
    gains = covariance / (inside.T @ played**2 / count - mean_played**2).clip(1e-300)
    found = []
    for column in np.flatnonzero(count >= _FEWEST_SAMPLES).tolist():
        source = int((gains[column] * covariance[column]).argmax())
        gain = gains[column, source]
        offset = mean_shown[column, 0] - gain * mean_played[column, source]
        line = gain * played[:, source] + offset
        slack = _ROUNDING * max(-least[column], most[column])
        if np.abs(line.clip(least[column], most[column]) - shown[:, column]).max() <= slack:
            low = least[column] if line.min() < least[column] - slack else -np.inf
            high = most[column] if line.max() > most[column] + slack else np.inf
            found.append((column, source, np.array([gain, offset, low, high, squashed])))
    return found


def _tables(played: np.ndarray, shown: np.ndarray, most: int) -> list[tuple[int, int, np.ndarray]]:
    found = []
    for source, choices in enumerate(played.T):
        tables = np.full((most, shown.shape[1]), np.nan)
        tables[choices] = shown
        for column in np.flatnonzero((tables[choices] == shown).all(0)).tolist():
            if _bits_of_evidence(choices, shown[:, column]) >= _LEAST_BITS:
                found.append((column, source, tables[:, column]))
    return found


def _bits_of_evidence(choices: np.ndarray, shown: np.ndarray) -> float:
    """How unlikely it is by chance that each choice always came with the value that it first came with."""
    _, values, counts = np.unique(shown, return_inverse=True, return_counts=True)
    bits = -np.log2(counts[values] / len(shown))
    return float(bits.sum() - bits[np.unique(choices, return_index=True)[1]].sum())
