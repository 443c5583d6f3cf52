"""Follows each number through a recipe's wrappers, by sending random ones through them."""

import copy
import math
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from feint.base.trees import Tree, leaves, tree_map
from feint.simulators import bare_env
from feint.simulators.custom import PrivateGenerators
from feint.simulators.opaque import is_numeric, with_handles
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.spaces import size_of, space_tree
from feint.simulators.wrappers import wrap

NOWHERE = -1
_COMPARED = 48
"""Steps. Even among flags, two numbers that agree for so long are the same."""
_SPARE_LAGS = 8


class Wiring(NamedTuple):
    """Its arrays have an entry for each number of the flattened observation that the policy sees."""

    own: gymnasium.Space
    """The user's own observations."""
    origins: np.ndarray
    """The number's place in the flattened observation of the user's, or `NOWHERE` if a wrapper made it up."""
    lags: np.ndarray
    """For how many steps it has been kept."""
    repeats: bool = False
    """Whether a stack begins as copies of its first frame."""
    lost_in: str = ""
    """A wrapper through which the numbers cannot be followed. `own` is then what it gives."""

    @classmethod
    def direct(cls, space: gymnasium.Space) -> "Wiring":
        return cls(space, np.arange(size_of(space)), np.zeros(size_of(space), int))

    @classmethod
    def of_frames(cls, stack: Any, repeats: bool) -> "Wiring":
        """Frames are on the first axis, oldest first."""
        frame = spaces.Box(stack.low[0], stack.high[0], dtype=stack.dtype)
        ages, origins = np.divmod(np.arange(stack.low.size), frame.low.size)
        return cls(frame, origins, ages[-1] - ages, repeats)


@remembered
def wiring_of(recipe: Recipe) -> Wiring:
    with PrivateGenerators(0), bare_env(recipe) as env:
        wiring = Wiring.direct(_as_played(env))
        if recipe.stacked:
            wiring = Wiring.of_frames(env.observation_space, not recipe.atari or recipe.atari.padding == "reset")
        for wrapper in recipe.wrappers or ():
            wiring = _through(wiring, env, wrapper)
            env = wrap(env, [wrapper])
    return wiring


class _Scrambled(gymnasium.Wrapper):
    """Shows random numbers for ever, and never steps the environment. Only those of a Box differ between episodes."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        # A wrapper may edit the space of what it wraps.
        self.space = copy.deepcopy(env.observation_space)
        self.observation_space = copy.deepcopy(env.observation_space)
        self._draws = np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        self._others = np.random.default_rng(0)
        self._info = self.env.reset(seed=seed)[1]
        return self._shown(), dict(self._info)

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, dict]:
        return self._shown(), 0.0, False, False, dict(self._info)

    def _shown(self) -> Tree:
        observation = tree_map(self._drawn, space_tree(self.space))
        self.latest = _flattened(self.space, observation)
        return observation

    def _drawn(self, leaf: gymnasium.Space) -> Any:
        """A wrapper may change the dtype, so floats are ones that float32 holds."""
        if isinstance(leaf, spaces.Box) and leaf.dtype is not None and leaf.dtype.kind == "f":
            return self._draws.random(leaf.shape, np.float32).astype(leaf.dtype)
        leaf.seed(int((self._draws if isinstance(leaf, spaces.Box) else self._others).integers(2**31)))
        return leaf.sample()


def _flattened(space: gymnasium.Space, observation: Tree) -> np.ndarray:
    def numbers(leaf: gymnasium.Space, value: Any) -> np.ndarray:
        return np.array(value, np.float32).ravel() if is_numeric(leaf) else np.zeros(size_of(with_handles(leaf)))

    return np.concatenate(list(leaves(tree_map(numbers, space_tree(space), observation)).values()))


def _through(wiring: Wiring, env: gymnasium.Env, wrapper: dict[str, Any]) -> Wiring:
    """A wrapper that computes with readings is taken to keep each in its place, if it keeps the shapes. If it does not,
    as one that shrinks an image, no index can be followed through it."""
    inner = _Scrambled(env)
    outer = wrap(inner, [wrapper])
    before, after = with_handles(inner.space), _as_played(outer)
    steps = math.ceil(size_of(after) / size_of(before)) + _SPARE_LAGS + _COMPARED
    # One that fails on random readings does more than move them.
    with suppress(Exception):
        given, shown = _sent(inner, outer, steps)
        sources, lags = matched(given, shown)
        found = sources != NOWHERE
        if found.all() or np.array_equal(shown[:, ~found], _sent(inner, outer, steps)[1][:, ~found]):
            kept = found & (lags > 0)
            return wiring._replace(
                origins=np.where(found, wiring.origins[sources], NOWHERE),
                lags=np.where(found, wiring.lags[sources] + lags, 0),
                repeats=np.array_equal(shown[0, kept], given[0, sources[kept]]) if kept.any() else wiring.repeats,
            )
    if _shapes(before) != _shapes(after):
        return Wiring.direct(after)._replace(lost_in=next(iter(wrapper)))
    # An older frame can no longer be copied from a newer one, so each has an error of its own.
    return wiring._replace(lags=np.zeros_like(wiring.lags))


def _as_played(env: gymnasium.Env) -> gymnasium.Space:
    return with_handles(copy.deepcopy(env.observation_space))


def _shapes(space: gymnasium.Space) -> dict[str, Any]:
    return {path: leaf.shape for path, leaf in leaves(space_tree(space)).items()}


def _sent(inner: _Scrambled, outer: gymnasium.Env, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """What goes in and what comes out, each [steps, numbers]."""
    outer.action_space.seed(0)
    given, shown = [], []
    for step in range(steps):
        observation = (outer.step(outer.action_space.sample()) if step else outer.reset(seed=0))[0]
        given.append(inner.latest)
        shown.append(_flattened(outer.observation_space, observation))
    return np.array(given), np.array(shown)


def matched(given: np.ndarray, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of `shown`: the column of `given` that it repeats, or `NOWHERE`, and how many rows later."""
    sources = np.full(shown.shape[1], NOWHERE)
    lags = np.zeros_like(sources)
    wanted = column_hashes(shown[-_COMPARED:])
    for lag in range(len(given) - _COMPARED):
        fresh = (sources == NOWHERE).nonzero()[0]
        sources[fresh] = places_among(column_hashes(given[-_COMPARED - lag :][:_COMPARED]), wanted[fresh])
        lags[fresh] = lag
    return np.where((shown != shown[-1]).any(0), sources, NOWHERE), lags


def column_hashes(rows: np.ndarray) -> np.ndarray:
    weights = np.random.default_rng(0).integers(2**64, size=len(rows), dtype=np.uint64)
    return weights @ rows.astype(np.float32).view(np.uint32).astype(np.uint64)


def places_among(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first place of each in `known`, or `NOWHERE`."""
    order = known.argsort(kind="stable")
    places = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[places] == wanted, places, NOWHERE)
