"""A Python object that stands in a suite where a path or an id would, as a model or a function in a notebook does."""

import functools
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Annotated, Any, Self

import cloudpickle
from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from feint.base.errors import InputError
from feint.base.origins import name_of_object, origin_of_module

SCHEME = "live://"


class Live(str):
    """Its text, `live://NAME`, is what tables and saved suites show. The object goes wherever it is pickled to."""

    @classmethod
    def of(cls, value: Any, name: str | None = None) -> Self:
        live = cls(SCHEME + (name or name_of_object(value)))
        vars(live)["value"] = value
        return live

    @functools.cached_property
    def value(self) -> Any:
        """A worker unpickles it on first use, when the step has made the user's environment known."""
        return pickle.loads(vars(self)["pickled"])

    def __str__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Live, (str.__str__(self),), {"pickled": vars(self).get("pickled") or _pickled(self.value)}


def is_live(source: str) -> bool:
    return source.startswith(SCHEME)


def value_of(source: str) -> Any:
    if not isinstance(source, Live):
        raise InputError(
            "it was an object in the Python process that made the run; give the object again, or save it to a file "
            "and name that"
        )
    return source.value


def _source(given: Any, validate_text: ValidatorFunctionWrapHandler) -> str:
    if isinstance(given, Live):
        return given
    if isinstance(given, PurePath):
        return str(given)
    if given is None or isinstance(given, str | bytes | int | float | list | tuple | dict):
        return validate_text(given)
    return Live.of(given)


Source = Annotated[str, WrapValidator(_source)]
"""Text, or from Python any object that YAML could not hold."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules["torch"]
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            return torch.jit.load, (io.BytesIO(value.save_to_buffer()),)
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    stream = io.BytesIO()
    with own_modules_by_value():
        _Pickler(stream).dump(value)
    return stream.getvalue()


@contextmanager
def own_modules_by_value() -> Iterator[None]:
    """A node of a cluster does not have the user's modules, and their files may have changed since the import."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if _is_own_source(name, module) and name not in registered and not name.startswith("__")
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _is_own_source(name: str, module: Any) -> bool:
    attributes = getattr(module, "__dict__", {})
    is_source = attributes.get("__name__") == name and str(attributes.get("__file__")).endswith(".py")
    return is_source and origin_of_module(name) == "own"
