"""Reads other libraries' pickles, passing over the parts that acting does not need. Reading one runs code."""

import io
import pickle
import warnings
from collections.abc import Callable
from typing import Any

from feint.base.digests import digest_modules

_LIBRARIES = {"builtins", "collections", "copyreg", "types", "functools", "pathlib", "cloudpickle"}
_LIBRARIES |= {"numpy", "torch", "gymnasium", "ray", "stable_baselines3", "sb3_contrib", "feint"}


class Inert:
    """Stands for any class or function, and keeps the attributes that an instance was saved with."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class Pickles:
    """`renamed` gives the module in which to look for a class now, or None to make it `Inert`."""

    def __init__(self, renamed: Callable[[str], str | None] = lambda module: module) -> None:
        self._renamed = renamed
        self._users_modules: set[str] = set()

    def read(self, content: bytes) -> Any:
        pickles = self

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if (current := pickles._renamed(module)) is None:
                    return Inert
                if current.partition(".")[0] not in _LIBRARIES:
                    pickles._users_modules.add(current)
                return super().find_class(current, name)

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return Unpickler(io.BytesIO(content)).load()

    def users_code(self) -> list[str]:
        """A class that was saved by name behaves as its source does now. This is that source's digest, if any."""
        return [digest_modules(sorted(self._users_modules))] if self._users_modules else []
