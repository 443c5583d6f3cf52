"""Numbers of an environment's own, by their path from it or through its method."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from feint.base.errors import InputError, brief, unknown
from feint.simulators.custom import layers_of, own_method
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.physics.edits import Edit, Quantity, Reading, Written

METHOD = "apply_parameters"
OF_A_POLE = ("total_mass", "polemass_length")
"""What CartPole derives from its parameters only once."""


def read(env: gymnasium.Env, quantity: Quantity) -> Reading:
    """An array has a target for each of its numbers."""
    values = {path: np.ravel(value_of(env, path)).astype(float) for path in quantity.names}
    labels = [path if own.size == 1 else f"{path}[{at}]" for path, own in values.items() for at in range(own.size)]
    return Reading(labels, np.concatenate(list(values.values()))[:, None])


def write(env: gymnasium.Env, edit: Edit) -> list[Written]:
    olds = [value_of(env, path) for path in edit.quantity.names]
    news = np.split(edit.of(read(env, edit.quantity).values)[:, 0], np.cumsum([np.size(old) for old in olds])[:-1])
    written = [
        Written(partial(_put, path=path), old, _like(old, new))
        for path, old, new in zip(edit.quantity.names, olds, news, strict=True)
    ]
    for each in written:
        each.put(env, each.after)
    return written


@contextmanager
def pinned(env: gymnasium.Env, path: str) -> Iterator[None]:
    """Meanwhile the environment cannot assign to it, so all that it derives is from the value that it has now."""
    holder, key = None, ""
    with suppress(InputError):
        holder, key = _place(env, path)
    kind: type = type(holder)
    # A dict, an array or a compiled object cannot change its class.
    with suppress(TypeError):
        object.__setattr__(holder, "__class__", _ignoring(kind, key))
    try:
        yield
    finally:
        if type(holder) is not kind:
            object.__setattr__(holder, "__class__", kind)


@cache
def _ignoring(kind: Any, name: str) -> type:
    def assign(holder: Any, key: str, value: Any) -> None:
        if key != name:
            kind.__setattr__(holder, key, value)

    return type(kind)(kind.__name__, (kind,), {"__slots__": (), "__setattr__": assign, "__module__": kind.__module__})


def _offered(env: gymnasium.Env) -> Mapping[str, Any]:
    method = own_method(env, METHOD)
    try:
        offered = method() if method else {}
    except Exception as error:
        raise InputError(f"`{METHOD}` must also work with no arguments, and raised {brief(error)}") from error
    if not isinstance(offered, Mapping):
        raise InputError(f"`{METHOD}` returned {offered!r:.40}; return a dict of the parameters as they are now")
    return offered


def value_of(env: gymnasium.Env, path: str) -> Any:
    offered = _offered(env)
    value = offered[path] if path in offered else _part(*_place(env, path))
    if not _is_numeric(value):
        raise InputError(f"{path} is {value!r:.40}; name a finite number, or an array of them")
    return value.copy() if isinstance(value, np.ndarray | list) else value


def _is_numeric(value: Any) -> bool:
    with suppress(ValueError):
        if isinstance(value, int | float | np.number | np.ndarray | list | tuple):
            array = np.asarray(value)
            return array.dtype.kind in "iuf" and array.size > 0 and bool(np.isfinite(array).all())
    return False


def _like(old: Any, new: np.ndarray) -> Any:
    shaped = new.reshape(np.shape(old))
    if np.array_equal(shaped, old):
        return old
    if isinstance(old, np.ndarray | np.floating):
        return shaped.astype(old.dtype if old.dtype.kind == "f" else float)[()]
    return tuple(shaped.tolist()) if isinstance(old, tuple) else shaped.tolist()


def _put(env: gymnasium.Env, value: Any, path: str) -> None:
    value = value.copy() if isinstance(value, np.ndarray | list) else value
    if path in _offered(env):
        own_method(env, METHOD)(**{path: value})
        return
    holder, key = _place(env, path)
    held = _part(holder, key)
    try:
        if isinstance(held, np.ndarray) and held.flags.writeable and held.dtype == np.asarray(value).dtype:
            held[...] = value
        elif isinstance(holder, Mapping | Sequence | np.ndarray):
            holder[key] = value  # type: ignore[index]
        else:
            setattr(holder, key, value)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot set {path} ({brief(error)}); give the environment the method `{METHOD}`") from error
    if isinstance(holder, CartPoleEnv) and key in ("length", "masspole", "masscart"):
        holder.total_mass = holder.masspole + holder.masscart
        holder.polemass_length = holder.masspole * holder.length


def _place(env: gymnasium.Env, path: str) -> tuple[Any, Any]:
    """What holds it, and its key there."""
    first, *rest = (int(key) if key.isdigit() else key for key in re.findall(r"\w+", path))
    layers = [*layers_of(env)][::-1]
    holders = [*layers, getattr(layers[0], "inner", None), mujoco_of(env) if first == "model" else None]
    holder, key = next((each for each in holders if hasattr(each, str(first))), None), first
    if holder is None:
        numbers = [name for layer in layers for name, value in _named_parts(layer).items() if _is_numeric(value)]
        raise unknown("attribute", first, {name for name in (*numbers, *_offered(env)) if name[0] != "_"})
    for following in rest:
        holder, key = _part(holder, key), following
    return holder, key


def _part(holder: Any, key: Any) -> Any:
    try:
        return holder[key] if isinstance(holder, Mapping) or isinstance(key, int) else getattr(holder, key)
    except (AttributeError, LookupError, TypeError):
        raise unknown("attribute", key, map(str, _named_parts(holder))) from None


def _named_parts(holder: Any) -> Mapping[Any, Any]:
    if isinstance(holder, Mapping):
        return holder
    parts = {**vars(type(holder)), **getattr(holder, "__dict__", {})}
    return {name: value for name, value in parts.items() if not name.startswith("__")}
