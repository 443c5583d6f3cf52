"""The physics of one Gymnasium environment for one episode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.simulators.backends.one_row import OneRow
from feint.simulators.mujoco_parts import Mujoco, mujoco_of
from feint.simulators.physics import attributes
from feint.simulators.physics.edits import Edit, Quantity, Reading, Written


def read(env: gymnasium.Env, quantity: Quantity) -> Reading:
    if quantity.kind == "attribute":
        return attributes.read(env, quantity)
    # It imports MuJoCo, which most environments do without.
    from feint.simulators.physics import mujoco_model

    return mujoco_model.read(_mujoco_in(env).model, quantity)


class Changed:
    """What was written to an environment that had just been reset. It serves for the copies of that one too."""

    def __init__(self, env: gymnasium.Env, edits: Sequence[Edit], seed: int | None) -> None:
        """`seed` is that of the reset. Without it, the reset is never made again."""
        self.is_shared = any(edit.quantity.is_shared for edit in edits)
        self._written = _write(env, edits)
        self.first: Tree = None
        """The first observation, if the environment was reset again."""
        if seed is not None and any(edit.quantity.shows_at_reset for edit in edits):
            with ExitStack() as pins:
                for path in chain(*(edit.quantity.names for edit in edits if edit.quantity.kind == "attribute")):
                    pins.enter_context(attributes.pinned(env, path))
                self.first = env.reset(seed=seed)[0]
            self._redo(env)
        if found := mujoco_of(env):
            import mujoco

            # A step may go on from what was computed at the reset, as DeepMind Control's does.
            mujoco.mj_forward(*found)
        if self.is_shared:
            self._undo(env)

    @contextmanager
    def around_step(self, env: gymnasium.Env) -> Iterator[None]:
        if self.is_shared:
            self._redo(env)
        try:
            yield
        finally:
            if self.is_shared:
                self._undo(env)

    def end(self, env: gymnasium.Env) -> None:
        """The environment is as it was."""
        if not self.is_shared:
            self._undo(env)

    def _redo(self, env: gymnasium.Env) -> None:
        for written in self._written:
            written.put(env, written.after)

    def _undo(self, env: gymnasium.Env) -> None:
        for written in reversed(self._written):
            written.put(env, written.before)


def _write(env: gymnasium.Env, edits: Sequence[Edit]) -> list[Written]:
    if isinstance(env.unwrapped, OneRow):
        _put_edits(env, edits)
        env.unwrapped.simulator.set_physics({0: edits})
        return [Written(_put_edits, (), edits)]
    written = [each for edit in edits if edit.quantity.kind == "attribute" for each in attributes.write(env, edit)]
    if of_mujoco := [edit for edit in edits if edit.quantity.kind != "attribute"]:
        written.append(_write_model(env, of_mujoco))
    return written


def _write_model(env: gymnasium.Env, edits: Sequence[Edit]) -> Written:
    """It keeps only the entries that have changed, since the environment may change others as it goes."""
    from feint.simulators.physics import mujoco_model

    model = _mujoco_in(env).model
    before = mujoco_model.fields_of(model)
    mujoco_model.write(model, edits)
    after = mujoco_model.fields_of(model)
    changed = {name: old != after[name] for name, old in before.items() if old.tobytes() != after[name].tobytes()}
    entries = ([fields[name][where] for name, where in changed.items()] for fields in (before, after))
    return Written(partial(_put_fields, changed), *entries)


def _put_fields(changed: dict[str, np.ndarray], env: gymnasium.Env, entries: list[np.ndarray]) -> None:
    from feint.simulators.physics import mujoco_model

    model = _mujoco_in(env).model
    for (name, where), values in zip(changed.items(), entries, strict=True):
        mujoco_model.put_field(model, name, where, values)


def _put_edits(env: Any, edits: Sequence[Edit]) -> None:
    env.unwrapped.edits = edits


def _mujoco_in(env: gymnasium.Env) -> Mujoco:
    found = mujoco_of(env)
    if found is None:
        raise InputError("the environment holds no MuJoCo simulation; name one of its own numbers as an `attribute`")
    return found
