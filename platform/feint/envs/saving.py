"""Puts one environment into the state of another of the same recipe."""

import copy
import random
import sys
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from feint.envs.custom import PrivateGenerators

_BUILT_IN_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_ATOMS = (*_BUILT_IN_ATOMS, complex, range, np.generic, Enum)
_NO_STATE = (gymnasium.Space, EnvSpec, ModuleType, Callable)
_MISSING = object()


def copy_state(source: gymnasium.Env, target: gymnasium.Env, draws: np.random.Generator | None) -> None:
    """Numbers, arrays, MuJoCo's data and the Atari emulator, in whatever containers and plain objects hold them.

    The target's generators are seeded from `draws`, so it knows nothing of the source's future. With None they are
    copied too. Of anything else, such as a window or an open file, the target keeps its own.
    """
    _Copier(draws).copied(source, target)


class _Copier:
    """Each method takes a value of the source and the target's counterpart, and gives what the target is to hold."""

    def __init__(self, draws: np.random.Generator | None) -> None:
        self._draws = draws
        self._copies: dict[int, Any] = {}
        self._overwritten: set[int] = set()

    def copied(self, value: Any, own: Any) -> Any:
        """`_MISSING` if it cannot be copied and has no counterpart."""
        kind: type = type(value)
        method = _method_for(kind)
        if method is None:
            return own
        if id(value) not in self._copies:
            self._copies[id(value)] = method(self, value, own)
        return self._copies[id(value)]

    def atom(self, value: Any, own: Any) -> Any:
        return value

    def tensor(self, value: Tensor, own: Any) -> Any:
        return value.detach().clone()

    def array(self, value: np.ndarray, own: Any) -> Any:
        # A view of a simulator's memory follows the simulator, and a copy of it would not.
        follows = _is_foreign(value) and _is_foreign(own)
        return own if follows or value.dtype == object else value.copy()

    def jax_array(self, value: Any, own: Any) -> Any:
        """It never changes, so it can be shared. One made by `jax.random.key` is a generator."""
        jax = sys.modules["jax"]
        if self._draws is None or not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return value
        bits = self._draws.integers(2**32, size=jax.random.key_data(value).shape, dtype=np.uint32)
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(value))

    def mapping(self, value: dict, own: Any) -> Any:
        counterparts = own if isinstance(own, dict) else {}
        result = copy.copy(value)
        for key, item in value.items():
            if type(item) not in _BUILT_IN_ATOMS:
                result[key] = self.copied(item, counterparts.get(key, _MISSING))
                if result[key] is _MISSING:
                    return own
        return result

    def collection(self, value: Any, own: Any) -> Any:
        if all(type(item) in _BUILT_IN_ATOMS for item in value):
            return copy.copy(value)
        counterparts = list(own) if type(own) is type(value) else []
        counterparts += [_MISSING] * (len(value) - len(counterparts))
        items = list(map(self.copied, value, counterparts))
        if any(item is _MISSING for item in items):
            return own
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return value._make(items) if hasattr(value, "_make") else type(value)(items)

    def generator(self, value: Any, own: Any) -> Any:
        is_numpys = isinstance(value, np.random.Generator)
        if self._draws is not None:
            return (np.random.default_rng if is_numpys else type(value))(int(self._draws.integers(2**32)))
        if is_numpys and self._may_overwrite(value, own) and type(own.bit_generator) is type(value.bit_generator):
            own.bit_generator.state = value.bit_generator.state
            return own
        return copy.deepcopy(value)

    def global_generators(self, value: PrivateGenerators, own: PrivateGenerators) -> Any:
        if self._draws is not None:
            return PrivateGenerators(int(self._draws.spawn(1)[0].integers(2**32)))
        own.follow(value)
        return own

    def mujoco_data(self, value: Any, own: Any) -> Any:
        if type(own) is type(value):
            sys.modules["mujoco"].mj_copyData(own, own.model, value)
        return own

    def emulator(self, value: Any, own: Any) -> Any:
        own.restoreState(value.cloneState(include_rng=False))
        return own

    def instance(self, value: Any, own: Any) -> Any:
        if own is value:
            return own
        is_new = not self._may_overwrite(value, own)
        if is_new and hasattr(value, "__del__"):
            return own
        result = self._copies[id(value)] = copy.copy(value) if is_new else own
        attributes = vars(result)
        for name, item in vars(value).items():
            if type(item) in _BUILT_IN_ATOMS:
                attributes[name] = item
            elif (found := self.copied(item, _MISSING if is_new else attributes.get(name, _MISSING))) is not _MISSING:
                attributes[name] = found
            elif is_new:
                return own
        return result

    def _may_overwrite(self, value: Any, own: Any) -> bool:
        """The target may hold one object in two places where the source holds two."""
        if type(own) is not type(value) or own is value or id(own) in self._overwritten:
            return False
        self._overwritten.add(id(own))
        return True


def _is_foreign(array: Any) -> bool:
    """Whether it is a view of memory that is not NumPy's."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return isinstance(array, np.ndarray) and array.base is not None


@cache
def _method_for(kind: type) -> Callable[[_Copier, Any, Any], Any] | None:
    methods: list[tuple[Any, Any]] = [
        (_ATOMS, _Copier.atom),
        (gymnasium.Env, _Copier.instance),
        (_NO_STATE, None),
        (getattr(sys.modules.get("mujoco"), "Renderer", ()), None),
        (getattr(sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering"), "MujocoRenderer", ()), None),
        (np.ndarray, _Copier.array),
        (Tensor, _Copier.tensor),
        (getattr(sys.modules.get("jax"), "Array", ()), _Copier.jax_array),
        (dict, _Copier.mapping),
        ((list, tuple, set, frozenset, deque), _Copier.collection),
        ((np.random.Generator, np.random.RandomState, random.Random), _Copier.generator),
        (PrivateGenerators, _Copier.global_generators),
        (getattr(sys.modules.get("mujoco"), "MjData", ()), _Copier.mujoco_data),
        (getattr(sys.modules.get("ale_py"), "ALEInterface", ()), _Copier.emulator),
    ]
    plain = _Copier.instance if kind.__dictoffset__ else None
    return next((method for kinds, method in methods if issubclass(kind, kinds)), plain)
