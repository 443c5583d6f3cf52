"""A class with its settings, written `name` or `{name: {setting: value}}`.

The name is a registry's, or `file.py:Class`. From Python, a class may stand in its place, or an instance for the whole.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from feint.base.digests import digest
from feint.base.errors import InputError, brief, located
from feint.base.registry import Registry
from feint.base.settings import Name, Settings
from feint.usercode.identity.plug_ins import code_of, plug_ins
from feint.usercode.live import SCHEME
from feint.usercode.scripts import is_script
from feint.usercode.user_classes import class_name, from_file, from_live, is_built_in

S = TypeVar("S", bound=Settings)
LABEL = "label"
_WITHOUT_PATHS = "without paths"


class _Titled(Settings):
    label: Name | None = None


def name_of(written: Any) -> Any:
    """Of an item as it was written, or None if it is no such item."""
    if isinstance(written, dict):
        keys = [key for key in written if key != LABEL]
        return keys[0] if len(keys) == 1 else None
    return written if isinstance(written, str | type | Settings) else None


def short_name(written: Any) -> str | None:
    """By which a dotted key reaches the item: for the user's own, the name of its class."""
    name = name_of(written)
    if isinstance(name, Settings):
        name = type(name)
    if isinstance(name, type):
        return name.__name__
    return name and class_name(str(name))


def stated(settings: Settings, **options: Any) -> dict[str, Any]:
    """Without the paths of the user's classes. A value that JSON cannot hold shows its type; `code_of` covers it."""
    options.setdefault("context", _WITHOUT_PATHS)
    return settings.model_dump(mode="json", fallback=lambda value: f"<{type(value).__name__}>", **options)


def without_objects(written: Any) -> Any:
    """For a file: with each live class or instance under a name that says what it was."""
    if isinstance(written, dict):
        return {_live_name(key): without_objects(value) for key, value in written.items()}
    if isinstance(written, list):
        return [without_objects(item) for item in written]
    return _live_name(written)


def _live_name(value: Any) -> Any:
    return f"{SCHEME}{short_name(value)}" if isinstance(value, type | Settings) else value


class Named(Generic[S]):
    """`{name: {...}, label: text}` also gives it a name of its own in the tables."""

    registry: ClassVar[Registry[Any]]
    example: ClassVar[str]
    public_base: ClassVar[type[Any] | None] = None
    """What a user's class derives from. Without one, only the registry's names will do."""
    _label = ""
    _unfilled: "Named[Any] | None" = None

    def __init__(self, written: Any) -> None:
        if (key := name_of(written)) is None:
            raise InputError(f"write {self.example}, not {written!r:.60}")
        given = written if isinstance(written, dict) else {}
        self._title = _Titled.parse({LABEL: given.get(LABEL)}).label
        kind, self.name, self.source = self._find(key)
        with located(self.name):
            self.settings: S = _settings_of(kind, key, given[key] if given else None)
            self._check()

    def _find(self, key: Any) -> tuple[type[S], str, str]:
        """The class, its name in the tables, and how a suite file names it."""
        text = str(key).strip()
        if self.public_base and isinstance(key, type | Settings):
            with located(short_name(key)):
                kind = from_live(key, self.public_base)
            name = kind.__name__
            source = SCHEME + name
        elif self.public_base and is_script(text):
            with located(text):
                kind, source = from_file(text, self.public_base)
            name = class_name(source)
        elif text.startswith(SCHEME):
            raise InputError(f"{text} was an object in a Python process; save it in a file, and name it file.py:Class")
        else:
            return self.registry[text.lower()], text.lower(), text.lower()
        if is_built_in(kind):
            raise InputError(f"{name} is feint's own; give a subclass of it, or its name from `feint list`")
        if name in self.registry.names():
            raise InputError(f"{name} is the name of another {self.registry.kind}; rename the class")
        return kind, name, source

    def _check(self) -> None:
        """Raises `InputError` if the class is not written as its base asks."""

    @property
    def brought(self) -> bool:
        """Whether it is the user's file or live object, and so in no registry."""
        return self.source != self.name

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def validate(given: Any) -> "Named[Any]":
            return given if isinstance(given, cls) else cls(given)

        def write(named: Self, info: core_schema.SerializationInfo) -> dict[str, Any]:
            return named.written(info.context)

        writing = core_schema.plain_serializer_function_ser_schema(write, info_arg=True)
        return core_schema.no_info_plain_validator_function(validate, serialization=writing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Named) and self.written() == other.written() and code_of(self) == code_of(other)

    def __hash__(self) -> int:
        return hash(digest(self.written()))

    def written(self, context: str | None = None) -> dict[str, Any]:
        key = self.name if context == _WITHOUT_PATHS else self.source
        return {key: self._stated(context=context)} | ({LABEL: self._title} if self._title else {})

    def _stated(self, **options: Any) -> dict[str, Any]:
        return stated(self.settings, **options)

    def identity(self) -> dict[str, Any]:
        code = {} if self.built_in else code_of(self)
        return {"name": self.name, "version": getattr(self.settings, "version", 1), **self._identifying, **code}

    @cached_property
    def _identifying(self) -> dict[str, Any]:
        """Kept, since a plan asks for it for every shard of every dataset."""
        return self._stated()

    def identity_as_written(self) -> dict[str, Any]:
        """Without the settings that feint chose for the victim."""
        return (self._unfilled or self).identity()

    @cached_property
    def built_in(self) -> bool:
        """Whether it runs only feint's code, in its parts too."""
        return not plug_ins(self)

    def changed(self, settings: S) -> Self:
        named = copy.copy(self)
        named.settings = settings
        for kept in ("label", "built_in", "_identifying"):
            vars(named).pop(kept, None)
        return named

    def filled(self, settings: S) -> Self:
        """With settings that feint chose. It keeps the label of what the user wrote."""
        named = self.changed(settings)
        named._label, named._unfilled = self.label, self._unfilled or self
        return named

    @cached_property
    def label(self) -> str:
        """The name, with any settings that are not the default."""
        text = ", ".join(_assignments(self.settings, self._unusual()))
        return self._title or self._label or (f"{self.name}({text})" if text else self.name)

    def _unusual(self) -> dict[str, Any]:
        # An array cannot be compared with its default.
        arrays = {name for name, value in self.settings if hasattr(value, "shape")}
        given = stated(self.settings, include=arrays & self.settings.model_fields_set)
        return stated(self.settings, exclude_defaults=True, exclude=arrays) | given


def _settings_of(kind: type[S], key: Any, values: Any) -> S:
    if isinstance(key, kind):
        if not values:
            return key
        values = {name: getattr(key, name) for name in key.model_fields_set} | values
    try:
        return kind.parse({} if values is None else values)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"raised {brief(error)}") from error


def check_distinct(items: Sequence[Named]) -> None:
    """The tables must tell them apart."""
    sources: dict[str, str] = {}
    for named in items:
        if not named._title and sources.setdefault(named.name, named.source) != named.source:
            raise InputError(f"two classes are named {named.name}; rename one, or give it a `label`")
    labels = Counter(named.label for named in dict.fromkeys(items) if not getattr(named, "loads", None))
    for label, count in labels.items():
        if count > 1:
            raise InputError(f"two have the label {label!r}; give each its own")


def _assignments(settings: Settings, changed: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in changed.items():
        part = getattr(settings, key)
        named = part if isinstance(part, tuple) else (part,)
        if isinstance(part, Settings):
            yield from _assignments(part, value, f"{prefix}{key}.")
        elif named and isinstance(named[0], Named):
            yield f"{prefix}{key}={'+'.join(item.label for item in named)}"
        else:
            yield f"{prefix}{key}={value}"
