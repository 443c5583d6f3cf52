"""Gives each row of an MJX environment a model of its own. MuJoCo makes the edits, on the host."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import numpy as np
from mujoco import mjx

from feint.base.errors import InputError
from feint.simulators.backends.functional import Models
from feint.simulators.physics import mujoco_model
from feint.simulators.physics.edits import Edit, Quantity, Reading

_FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "body_subtreemass", "body_invweight0", "tendon_invweight0"),
    *("dof_damping", "dof_armature", "dof_frictionloss", "dof_invweight0", "dof_M0", "qpos0", "qpos_spring"),
    *("jnt_range", "geom_friction", "pair_friction", "actuator_gainprm", "actuator_biasprm", "tendon_length0"),
)


class MjxModels(Models):
    def __init__(self, env: Any, play: Callable[[], Any]) -> None:
        """`env` is the innermost, and `play` resets and steps the outermost."""
        self._env, self._play = env, play
        self._name = next((name for name, held in vars(env).items() if isinstance(held, mjx.Model)), "")
        if not self._name or getattr(env, "backend", "mjx") != "mjx":
            raise InputError("only the parameters of MJX can be changed; make a task of Brax with `backend: mjx`")
        self._own = getattr(env, self._name)
        self._model = copy.copy(getattr(env, "mj_model", None) or self._own.mj_model)
        arrays = {name: getattr(self._own, name, None) for name in _FIELDS}
        self._fields = {name: np.asarray(x) for name, x in arrays.items() if isinstance(x, jax.Array) and x.size}
        for name, own in self._fields.items():
            # The environment may have changed its MJX model since it was made from this one.
            on_host = getattr(self._model, name)
            on_host[:] = np.where(on_host.astype(own.dtype) == own, on_host, own)
        self._unchanged = mujoco_model.fields_of(self._model)

    @property
    def is_in_use(self) -> bool:
        return getattr(self._env, self._name) is not self._own

    def read(self, quantity: Quantity) -> Reading:
        if quantity.kind == "attribute":
            raise InputError("MJX compiles an `attribute` in, so it cannot be changed; name a quantity of its model")
        reading = mujoco_model.read(self._model, quantity)
        changed = self._changed([Edit(quantity, np.ones((1, 1)), np.ones((1, 1)))])
        if "geom_priority" in changed:
            raise InputError("other geoms decide this friction in MJX; give it the highest `priority` in its XML")
        if quantity.kind == "joint_friction" and not reading.values.all():
            raise InputError("MJX cannot give friction to a joint without any; give each a `frictionloss` in its XML")
        if not changed.keys() & self._read_fields:
            raise InputError(
                f"it has no effect, since `step` does not read it from `{self._name}`; leave out a `randomization_fn`, "
                "and any `jax.jit` within the environment"
            )
        return reading

    def numbers(self, edits: Sequence[Edit]) -> np.ndarray:
        fields = self._fields | self._changed(edits)
        return np.concatenate([fields[name].ravel().astype(own.dtype) for name, own in self._fields.items()])

    @contextmanager
    def using(self, numbers: jax.Array) -> Iterator[None]:
        parts = jax.numpy.split(numbers, np.cumsum([own.size for own in self._fields.values()])[:-1])
        pairs = zip(self._fields.items(), parts, strict=True)
        with self._with({name: part.reshape(own.shape) for (name, own), part in pairs}):
            yield

    @contextmanager
    def _with(self, fields: dict[str, jax.Array]) -> Iterator[None]:
        setattr(self._env, self._name, self._own.tree_replace(fields))
        try:
            yield
        finally:
            setattr(self._env, self._name, self._own)

    def _changed(self, edits: Sequence[Edit]) -> dict[str, np.ndarray]:
        mujoco_model.write(self._model, edits)
        fields = mujoco_model.fields_of(self._model)
        changed = {name: new for name, new in fields.items() if new.tobytes() != self._unchanged[name].tobytes()}
        for name in changed:
            mujoco_model.put_field(self._model, name, ..., self._unchanged[name])
        return changed

    @cached_property
    def _read_fields(self) -> set[str]:
        def play(fields: dict[str, jax.Array]) -> Any:
            with self._with(fields):
                return self._play()

        # Whatever the environment compiles for itself must first be traced with its own model.
        jax.eval_shape(self._play)
        traced = jax.make_jaxpr(play)(self._fields).jaxpr
        used = {id(value) for equation in traced.eqns for value in equation.invars}
        return {name for name, value in zip(sorted(self._fields), traced.invars, strict=True) if id(value) in used}
