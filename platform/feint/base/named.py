"""Something of a registry's with its settings, written `name` or `{name: {setting: value}}`."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from feint.base.digests import digest
from feint.base.errors import InputError, located
from feint.base.identity.plug_ins import code_of
from feint.base.registry import Registry
from feint.base.settings import Name, Settings

S = TypeVar("S", bound=Settings)
LABEL = "label"


class _Titled(Settings):
    label: Name | None = None


def name_of(written: Any) -> Any:
    """Of an item as it was written, or None if it is no such item."""
    keys = (
        [key for key in written if key != LABEL] if isinstance(written, dict) else [written] * isinstance(written, str)
    )
    return keys[0] if len(keys) == 1 else None


class Named(Generic[S]):
    """`{name: {...}, label: text}` also gives it a name of its own in the tables."""

    registry: ClassVar[Registry[Any]]
    example: ClassVar[str]
    _label = ""
    _unfilled: "Named[Any] | None" = None

    def __init__(self, written: Any) -> None:
        if (name := name_of(written)) is None:
            raise InputError(f"write {self.example}, not {written!r:.60}")
        given = written if isinstance(written, dict) else {}
        self.name, self._title = str(name).strip().lower(), _Titled.parse({LABEL: given.get(LABEL)}).label
        kind = self.registry[self.name]
        with located(self.name):
            self.settings: S = kind.parse({} if given.get(name) is None else given[name])

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        writing = core_schema.plain_serializer_function_ser_schema(cls.written)
        return core_schema.no_info_plain_validator_function(cls, serialization=writing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Named) and self.written() == other.written()

    def __hash__(self) -> int:
        return hash(digest(self.written()))

    def written(self) -> dict[str, Any]:
        return {self.name: self._stated()} | ({LABEL: self._title} if self._title else {})

    def _stated(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "version": getattr(self.settings, "version", 1), **self._stated(), **code_of(self)}

    def identity_as_written(self) -> dict[str, Any]:
        """Without the settings that feint chose for the victim."""
        return (self._unfilled or self).identity()

    @property
    def built_in(self) -> bool:
        return type(self.settings).__module__.startswith("feint.")

    def changed(self, settings: S) -> Self:
        named = copy.copy(self)
        named.settings = settings
        vars(named).pop("label", None)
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
        return self.settings.model_dump(mode="json", exclude_defaults=True)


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
