"""Finds out, before any work, what a quantity is in an environment and whether it matters there."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from feint.base import heartbeat
from feint.base.devices import on_host
from feint.base.errors import InputError, brief
from feint.base.seeds import Split
from feint.base.trees import leaves
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.masks import any_action
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.physics.edits import Edit, Quantity, Reading
from feint.simulators.physics.episode import Changed, read
from feint.simulators.protocol import FIXED_PHYSICS
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered

_STARTS = 4
_FIRST_MOMENTS = 3
_MOST_MOMENTS, _MOST_OF_AN_EPISODE = 2000, 250
_HELD_STEPS = (1, 50)
"""For how long a random action is played, by turns. Held ones reach walls and limits."""
_SHAKE = 0.1
"""The speed that each joint is given in later episodes, so that those move which random actions would never reach."""


class Nominal(NamedTuple):
    reading: Reading
    """Its values are means over a few resets."""
    is_steady: bool
    """Whether each of those resets left the same."""


@remembered
def _known(recipe: Recipe) -> dict[Any, Any]:
    return {}


def nominal_of(recipe: Recipe, quantity: Quantity) -> Nominal:
    """Raises `InputError` if the environment has no such quantity."""
    if backend := batched_of(recipe):
        if backend.read is None:
            raise InputError(FIXED_PHYSICS)
        return Nominal(backend.read(quantity), True)
    known = _known(recipe)
    if quantity not in known:
        with on_host(), make_env(recipe) as env:
            first, *others = (_read_at_reset(env, quantity, seed) for seed in Split.FIT.seeds(0, _STARTS))
        alike = [each.values for each in (first, *others) if each.values.shape == first.values.shape]
        is_steady = all(np.array_equal(each.values, first.values) for each in others)
        known[quantity] = Nominal(first if is_steady else first._replace(values=np.mean(alike, 0)), is_steady)
    return known[quantity]


def tried(recipe: Recipe, extremes: Sequence[Edit], must_matter: bool) -> Quantity:
    """Their quantity, with what a simulator must know to change it. They are played in turn until one matters."""
    quantity = extremes[0].quantity
    if batched_of(recipe):
        return quantity._replace(shows_at_reset=True)
    known = _known(recipe)
    key = quantity, must_matter, *(np.append(edit.factor, edit.offset).tobytes() for edit in extremes)
    if key not in known:
        with on_host(), make_env(recipe) as env, make_env(recipe) as other:
            quantity = quantity._replace(is_shared=any(_is_shared(env, other, edit) for edit in extremes[:2]))
            once = [edit._replace(quantity=quantity) for edit in extremes]
            again = [edit._replace(quantity=quantity._replace(shows_at_reset=True)) for edit in extremes]
            trial = _Trial(env, other)
            shows = any(trial.differ_at_first(*both) for both in zip(again[:2], once, strict=False))
            if must_matter and not shows and not any(map(trial.matters, once)):
                raise InputError(
                    f"it has no effect on {_MOST_MOMENTS} steps of random play; name what the environment's `step` "
                    "reads and does not overwrite, or add `rare: true` if it acts only in states that are hard to reach"
                )
        known[key] = quantity._replace(shows_at_reset=shows)
    return known[key]


def _read_at_reset(env: gymnasium.Env, quantity: Quantity, seed: int) -> Reading:
    env.reset(seed=seed)
    return read(env, quantity)


def _is_shared(env: gymnasium.Env, other: gymnasium.Env, edit: Edit) -> bool:
    env.reset(seed=int(Split.FIT))
    before = _read_at_reset(other, edit.quantity, int(Split.FIT)).values
    changed = Changed(env, [edit], None)
    try:
        return not np.array_equal(read(other, edit.quantity).values, before)
    finally:
        changed.end(env)


class _Trial:
    """Two environments play the same actions from the same seed, each under an edit of its own."""

    def __init__(self, env: gymnasium.Env, other: gymnasium.Env) -> None:
        self._envs = env, other

    def differ_at_first(self, edit: Edit, other: Edit) -> bool:
        return any(any(self._differences(edit, other, seed, _FIRST_MOMENTS)) for seed in Split.FIT.seeds(0, _STARTS))

    def matters(self, edit: Edit) -> bool:
        """Also true if random play is too short to tell, as where the environment refuses random actions."""
        nothing = edit._replace(factor=np.ones_like(edit.factor), offset=np.zeros_like(edit.offset))
        moments = 0
        for seed in Split.FIT.seeds(0, _MOST_MOMENTS // 2):
            differences = list(self._differences(edit, nothing, seed, _MOST_OF_AN_EPISODE))
            moments += len(differences)
            if any(differences) or moments >= _MOST_MOMENTS:
                return any(differences)
        return True

    def _differences(self, edit: Edit, other: Edit, seed: int, most: int) -> Iterator[bool]:
        """For each moment of an episode, up to the first that differs."""
        with closing(_moments(self._envs[0], edit, seed)) as ours, closing(_moments(self._envs[1], other, seed)) as its:
            for our, their in islice(zip_longest(ours, its), most):
                if isinstance(their, Exception):
                    return
                if isinstance(our, Exception):
                    raise InputError(f"the environment fails at an end of its range, with {brief(our)}") from our
                yield our != their
                if our != their:
                    return


def _moments(env: gymnasium.Env, edit: Edit, seed: int) -> Any:
    """All that can be seen of each moment, or what the environment raised in its place."""
    actions = env.action_space
    actions.seed(seed)
    observation = env.reset(seed=seed)[0]
    changed = None
    try:
        changed = Changed(env, [edit], seed)
        observation = observation if changed.first is None else changed.first
        yield _as_bytes(observation)
        found = mujoco_of(env)
        if found and seed - Split.FIT >= _STARTS:
            found.data.qvel += np.random.default_rng(seed).normal(0, _SHAKE, found.model.nv)
        age, over = 0, False
        while not over:
            heartbeat.beat()
            if age % _HELD_STEPS[seed % 2] == 0:
                action = any_action(actions, observation)
            with changed.around_step(env):
                observation, reward, terminated, truncated, info = env.step(action)
                written = read(env, edit.quantity).values
            age, over = age + 1, terminated or truncated
            # To report a parameter is no effect of it. A contact may be far off, so friction need only stay as written.
            numbers = [value for value in info.values() if isinstance(value, Real | np.bool_) and value not in written]
            seen = observation, reward, over, numbers, found.data.qvel if found else 0
            yield _as_bytes((*seen, written if edit.quantity.kind == "friction" else 0))
    except InputError:
        raise
    except Exception as error:
        yield error
    finally:
        if changed:
            changed.end(env)


def _as_bytes(tree: Any) -> list[bytes]:
    return [np.asarray(leaf).tobytes() for leaf in leaves(tree).values()]
