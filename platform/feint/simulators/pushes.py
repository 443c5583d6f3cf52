"""Pushes one Gymnasium environment: by its own method if it has one, and else in its MuJoCo simulation."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from feint.base.errors import InputError
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.custom import own_method
from feint.simulators.mujoco_bodies import Body
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.protocol import CANNOT_BE_PUSHED, Push
from feint.simulators.random_play import episodes_at_random
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import remembered

METHOD = "apply_push"
_TRIAL_STEPS = 300
_PROBE = 1e-9
"""Newtons."""


class Pusher(NamedTuple):
    axes: tuple[int, ...]
    """Of x and y, those along which a push has an effect."""
    around_step: Callable[[gymnasium.Env, np.ndarray], AbstractContextManager[None]]
    """From an environment and an amount, [2]. The environment is to step once within it."""
    exported: Callable[[gymnasium.Env, np.ndarray], dict[str, Any]]
    """From the same, before that step: the push as `errors.json` has it."""


def pusher_for(recipe: Recipe, push: Push) -> Pusher:
    """Raises `InputError` if the environment cannot be pushed so."""
    if backend := batched_of(recipe):
        if backend.push_axes is None:
            raise InputError(CANNOT_BE_PUSHED)
        return Pusher(backend.push_axes(push), partial(_as_one_row, push), partial(_as_a_call, push))
    signature, model = _means_of(recipe)
    if signature is not None:
        _check_method(signature, push)
        return Pusher((0, 1), partial(_by_own_method, push), partial(_as_a_call, push))
    if model is None:
        raise InputError(
            f"{recipe.name} cannot be pushed, since it holds no MuJoCo simulation; give it a method "
            f"`{METHOD}(self, {push.kind})`, as docs/pushes.md shows"
        )
    body = Body(model, push.body)
    if push.kind == "velocity":
        return Pusher(body.axes, partial(_with_velocity, body), partial(_as_speeds, body))
    with_force = _with_passive_force if _sets_forces(recipe) else _with_applied_force
    return Pusher(body.axes, partial(with_force, body), partial(_as_a_force, body))


def _as_a_call(push: Push, env: gymnasium.Env, amount: np.ndarray) -> dict[str, Any]:
    return {METHOD: _arguments(push, amount.tolist())}


def _as_speeds(body: Body, env: gymnasium.Env, amount: np.ndarray) -> dict[str, Any]:
    model, data = _mujoco_in(env)
    return {"qvel": body.joint_speeds(model, data.qpos, amount).tolist()}


def _as_a_force(body: Body, env: gymnasium.Env, amount: np.ndarray) -> dict[str, Any]:
    return {"body": int(body.id), "force": body.in_world(_mujoco_in(env)[1].qpos, amount).tolist()}


@remembered
def _means_of(recipe: Recipe) -> tuple[inspect.Signature | None, Any]:
    """The signature of its own method, and its MuJoCo model. Either may be None."""
    with make_env(recipe) as env:
        env.reset(seed=0)
        method, found = own_method(env, METHOD), mujoco_of(env)
        return inspect.signature(method) if method else None, found.model if found else None


@remembered
def _sets_forces(recipe: Recipe) -> bool:
    """Whether its steps write to `xfrc_applied`, where they would wipe out a push."""
    left = np.zeros(0)
    with make_env(recipe) as env:
        for moment in islice(episodes_at_random(env, 0), _TRIAL_STEPS):
            forces = _mujoco_in(env)[1].xfrc_applied
            if moment.age and not np.allclose(forces, left, rtol=0, atol=_PROBE / 2):
                return True
            forces += _PROBE
            left = forces.copy()
    return False


def _mujoco_in(env: gymnasium.Env) -> tuple[Any, Any]:
    found = mujoco_of(env)
    assert found
    return found


def _arguments(push: Push, amount: Any) -> dict[str, Any]:
    return {push.kind: amount} | ({} if push.body is None else {"body": push.body})


def _check_method(signature: inspect.Signature, push: Push) -> None:
    arguments = _arguments(push, np.zeros(2))
    try:
        signature.bind(**arguments)
    except TypeError:
        raise InputError(
            f"this push needs `{METHOD}(self, {', '.join(arguments)})`, and the environment's takes {signature}; "
            "change the push or the method"
        ) from None


@contextmanager
def _by_own_method(push: Push, env: gymnasium.Env, amount: np.ndarray) -> Iterator[None]:
    method = own_method(env, METHOD)
    assert method
    method(**_arguments(push, amount.copy()))
    yield


@contextmanager
def _as_one_row(push: Push, env: Any, amount: np.ndarray) -> Iterator[None]:
    env.unwrapped.simulator.push(push, amount[None])
    yield


@contextmanager
def _with_velocity(body: Body, env: gymnasium.Env, amount: np.ndarray) -> Iterator[None]:
    model, data = _mujoco_in(env)
    data.qvel[:] += body.joint_speeds(model, data.qpos, amount)
    # DeepMind Control goes on from the forces that it has computed for the old velocity.
    mujoco.mj_fwdVelocity(model, data)
    yield


@contextmanager
def _with_applied_force(body: Body, env: gymnasium.Env, amount: np.ndarray) -> Iterator[None]:
    _, data = _mujoco_in(env)
    applied = data.xfrc_applied[body.id, :3]
    own = applied.copy()
    applied += body.in_world(data.qpos, amount)
    pushed = applied.copy()
    yield
    applied[:] = np.where(np.isclose(applied, pushed), own, applied)


@contextmanager
def _with_passive_force(body: Body, env: gymnasium.Env, amount: np.ndarray) -> Iterator[None]:
    """MuJoCo asks for it in every substep, and the environment cannot overwrite it."""
    _, pushed = _mujoco_in(env)
    force = body.in_world(pushed.qpos, amount)
    own_callback = mujoco.get_mjcb_passive()

    def add_force(model: Any, data: Any) -> None:
        if own_callback:
            own_callback(model, data)
        if data is pushed:
            mujoco.mj_applyFT(model, data, force, np.zeros(3), data.xipos[body.id], body.id, data.qfrc_passive)

    mujoco.set_mjcb_passive(add_force)
    try:
        yield
    finally:
        mujoco.set_mjcb_passive(own_callback)
