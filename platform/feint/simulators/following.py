"""Tries whether copies of a simulator go on as it does, before a search or a proof relies on them."""

import copy
import random
from collections.abc import Iterator
from itertools import islice
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from torch import Tensor

from feint.base.errors import brief
from feint.base.trees import leaves
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.contents import ATOMS, SEQUENCES, loaded, reachable, shared_by
from feint.simulators.custom import Conformed
from feint.simulators.masks import any_action, declared_masks
from feint.simulators.mujoco_models import parameters_of
from feint.simulators.random_play import Moment, play_on, start
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered
from feint.simulators.saving import copy_state

_ROUNDS, _ROUNDS_IF_BUILT_IN = 12, 3
_LEAD_INS = (3, 20, 9, 1)
"""Steps before the copy is made."""
_HOLDS = (1, 30, 4)
"""Steps for which a random action is held. Some state moves only under a run of one action."""
_COMPARED_STEPS = 20
_SAMPLE = 10_000


def random_play(env: gymnasium.Env, first: Moment, seed: int, hold: int = 1) -> Iterator[Moment]:
    """From `first` to the episode's end, with each action held for `hold` steps."""
    space = copy.deepcopy(env.action_space)
    has_masks = isinstance(env, Conformed) and not isinstance(space, gymnasium.spaces.Box)

    def choose(moment: Moment) -> Any:
        step = moment.age - first.age
        if step == 0 or hold > 1:
            space.seed(1000 * seed + step // hold)
        return any_action(space, moment.observation, declared_masks(env, moment.info) if has_masks else None)

    return play_on(env, first, choose)


def outcome_of(moment: Moment) -> np.ndarray:
    """The observation, the two ends, and last the reward."""
    parts = [*leaves(moment.observation).values(), moment.terminated, moment.truncated, moment.reward]
    return np.concatenate(parts, axis=None, dtype=float)


def outcomes(env: gymnasium.Env, first: Moment, seed: int, steps: int, hold: int = 1) -> np.ndarray:
    """[steps, numbers], or fewer steps if the episode ends."""
    return np.array([outcome_of(moment) for moment in islice(random_play(env, first, seed, hold), steps)])


@remembered
def why_not_copied(recipe: Recipe) -> str:
    """Empty if a copy, given the same random draws, goes on as the original does."""
    if backend := batched_of(recipe):
        return "its wrappers cannot be copied with it" if recipe.wrappers else backend.why_not_copied
    with make_env(recipe) as env, make_env(recipe) as twin:
        try:
            return next(_faults(env, twin), "")
        except Exception as error:
            return brief(error)


def _faults(env: gymnasium.Env, twin: gymnasium.Env) -> Iterator[str]:
    is_custom = isinstance(env, Conformed)
    env.reset(seed=0)
    twin.reset(seed=1)
    outside = _Outside(shared_by(env, twin) if is_custom else {})
    for seed in range(_ROUNDS if is_custom else _ROUNDS_IF_BUILT_IN):
        hold = _HOLDS[seed % len(_HOLDS)]
        # The first twin is as new as a search's are.
        into_episode(twin, 100 + seed, seed and _LEAD_INS[(seed + 1) % len(_LEAD_INS)], hold)
        yield from outside.changes()
        moment = into_episode(env, seed, _LEAD_INS[seed % len(_LEAD_INS)], hold)
        yield from outside.changes()
        copy_state(env, twin, None)
        # The copy plays first, so that it shows if it moves anything of the original's.
        theirs, ours = (outcomes(each, moment, seed, _COMPARED_STEPS, hold) for each in (twin, env))
        yield from outside.changes()
        if not np.array_equal(ours, theirs, equal_nan=True):
            yield f"a copy made on seed {seed} did not go on as the original did, so some state is out of reach"


def into_episode(env: gymnasium.Env, seed: int, steps: int, hold: int) -> Moment:
    """After that many steps, or fewer if they would end the episode."""
    first = start(env, seed)
    last = [first, *islice(random_play(env, first, seed, hold), steps)][-1]
    return into_episode(env, seed, last.age // 2, hold) if last.ended else last


class _Outside:
    """Watches what all instances share, and so no copy can have for itself.

    A counter, a log or a cache only grows. The state of an episode also goes back, if only at a reset.
    """

    def __init__(self, shared: dict[str, Any]) -> None:
        self._shared = shared
        self._last = self._snapshot()

    def changes(self) -> Iterator[str]:
        before, self._last = self._last, self._snapshot()
        for path, now in self._last.items():
            if path in before and not _is_same_or_grown(before[path], now):
                yield f"it keeps state in {path}, which all its instances share; keep that in the instance"

    def _snapshot(self) -> dict[str, Any]:
        return {path: _summary(value) for path, value in reachable(self._shared, from_outside=True).items()}


def _summary(value: Any) -> Any:
    """Of what is no part of its parts."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return value.flat[:: 1 + value.size // _SAMPLE].tobytes()
    if isinstance(value, loaded("mujoco", "MjModel")):
        return parameters_of(value)
    if isinstance(value, loaded("mujoco", "MjData")):
        return value.qpos.tobytes()
    if isinstance(value, random.Random):
        return str(hash(value.getstate()))
    if isinstance(value, set | frozenset | dict):
        return len(value)
    if isinstance(value, SEQUENCES):
        return [item if isinstance(item, ATOMS) else None for item in value]
    return value if isinstance(value, ATOMS) else type(value)


def _is_same_or_grown(before: Any, now: Any) -> bool:
    if isinstance(before, Real) and isinstance(now, Real):
        return not now < before
    if isinstance(before, list) and isinstance(now, list):
        return before == now[: len(before)]
    return before is None or before is now or bool(before == now)
