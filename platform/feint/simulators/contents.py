"""What an environment holds, and what its code can reach outside it."""

import functools
import gc
import io
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cache
from numbers import Number
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from feint.base.origins import origin_of, origin_of_module
from feint.simulators.custom import PrivateGenerators, layers_of

BUILT_IN_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
ATOMS = (
    *BUILT_IN_ATOMS,
    *(Number, np.generic, Enum, range, slice, date, timedelta, PurePath, re.Pattern, MappingProxyType),
    *(np.dtype, torch.dtype, torch.device, ModuleType, EnvSpec),
)
"""They never change, so any number of environments may hold the same one."""
SEQUENCES = (list, tuple, set, frozenset, deque)
CACHED_FUNCTION = type(cache(print))
_EQUIPMENT = re.compile(
    r"""(mujoco|dm_control\.(_render|mujoco\.index)|gymnasium\.envs\.mujoco\.mujoco_rendering|feint\.simulators\.rendering
    |pygame\.(surface|time|font|freetype|mixer|window)|glfw|OpenGL|matplotlib|tqdm|rich|logging|threading|_thread
    |tensorboardX?|torch\.utils\.tensorboard|wandb|onnxruntime|jaxlib|numba)(\.|$)""",
    re.VERBOSE,
)
_SHORT = 8


def loaded(module: str, name: str) -> Any:
    """A class for `isinstance`. No object can be of it unless its library has been imported."""
    return getattr(sys.modules.get(module), name, ())


@cache
def is_equipment(kind: type) -> bool:
    """Whether its objects only show, log, lock or compute, and hold nothing of an episode."""
    return bool(_EQUIPMENT.match(str(getattr(kind, "__module__", ""))))


@cache
def slots_of(kind: type) -> tuple[MemberDescriptorType, ...]:
    declared = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return tuple(slot for members in declared for slot in members.values() if isinstance(slot, MemberDescriptorType))


@cache
def is_plain(kind: type) -> bool:
    """Whether its attributes are all that it holds. As pickle does, this knows a compiled base by its size."""
    if hasattr(kind, "__swig_destroy__"):
        return False
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ == object.__basicsize__ + tuple.__itemsize__ * pointers and not kind.__itemsize__


def contents(env: gymnasium.Env) -> dict[str, Any]:
    """By paths such as `Motor.heat.run`."""
    roots: dict[str, Any] = {}
    for layer in reversed(list(layers_of(env))):
        name = type(layer).__name__
        roots[f"{name}[{len(roots)}]" if name in roots else name] = layer
    return reachable(roots, from_outside=False)


def shared_by(first: gymnasium.Env, second: gymnasium.Env) -> dict[str, Any]:
    """The objects that both can reach: classes, globals, and arguments that both were given."""
    theirs = {id(value): value for value in contents(second).values()}
    return {path: value for path, value in contents(first).items() if id(value) in theirs and not _is_atom(value)}


def reachable(roots: Mapping[str, Any], *, from_outside: bool) -> dict[str, Any]:
    """A class or a module may keep a list of environments. Those are not followed `from_outside`."""
    found: dict[str, Any] = {}
    seen: dict[int, Any] = {}
    waiting = deque((path, value, from_outside) for path, value in roots.items())
    while waiting:
        path, value, is_outside = waiting.popleft()
        if is_outside and isinstance(value, gymnasium.Env):
            continue
        found[path] = value
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += ((path + name, part, is_outside) for name, part in parts_of(value))
            waiting += ((path + name, part, True) for name, part in _outside(value))
    return found


def _is_atom(value: Any) -> bool:
    return issubclass(type(value), ATOMS)


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    kind: Any = type(value)
    leaves = (type, np.ndarray, torch.Tensor, PrivateGenerators, gymnasium.Space, io.IOBase, loaded("jax", "Array"))
    if _is_atom(value) or issubclass(kind, leaves) or is_equipment(kind):
        return
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, SEQUENCES):
        if len(value) <= _SHORT or not all(map(_is_atom, value)):
            yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif kind is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f".{name}", cell) for name, cell in cells)
        yield from ((".defaults", value.__defaults__), (".keyword_defaults", value.__kwdefaults__))
    elif kind is CellType:
        with suppress(ValueError):
            yield "()", value.cell_contents
    elif kind in (MethodType, staticmethod, classmethod, property, functools.partial):
        names = ("__self__", "__func__", "fget", "func", "args", "keywords")
        yield from ((f".{name}", getattr(value, name)) for name in names if hasattr(kind, name))
    elif kind is CACHED_FUNCTION:
        yield from ((f".cache[{id(item)}]", item) for item in gc.get_referents(value))
    elif not is_plain(kind) and not isinstance(value, gymnasium.Env):
        yield from ((f".pickled[{index}]", part) for index, part in enumerate(pickled_parts(value)))
    if kind.__dictoffset__ and kind is not MethodType:
        yield from ((f".{name}", item) for name, item in vars(value).items())
    for slot in slots_of(kind):
        with suppress(AttributeError):
            yield f".{slot.__name__}", slot.__get__(value)


def pickled_parts(value: Any) -> tuple[Any, ...]:
    """What a compiled object says that it is made of, if it does."""
    with suppress(Exception):
        reduced = value.__reduce_ex__(4)
        return () if isinstance(reduced, str) else reduced[1:3]
    return ()


def _outside(value: Any) -> Iterator[tuple[str, Any]]:
    """Of the user's own code: an object's class, a class's members, and the globals that a function names."""
    kind: Any = type(value)
    if kind is FunctionType and origin_of(value.__code__.co_filename) == "own":
        names = _names(value.__code__)
        for name in sorted(names & value.__globals__.keys()):
            named = value.__globals__[name]
            yield f".{name}", named
            if isinstance(named, ModuleType) and origin_of_module(named.__name__) == "own":
                yield from ((f".{name}.{inner}", vars(named)[inner]) for inner in sorted(names & vars(named).keys()))
    elif issubclass(kind, type):
        for base in (base for base in value.__mro__ if _is_own(base)):
            members = ((name, item) for name, item in vars(base).items() if name[:2] != "__" or callable(item))
            yield from ((f".{name}" if base is value else f".{base.__name__}.{name}", item) for name, item in members)
    elif _is_own(kind):
        yield ".__class__", kind


@cache
def _is_own(kind: type) -> bool:
    return origin_of_module(getattr(kind, "__module__", None)) == "own"


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
