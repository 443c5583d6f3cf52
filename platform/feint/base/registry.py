"""Finds attacks, environment families, loaders and algorithms by name."""

from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from feint.base.errors import InputError, brief, unknown

T = TypeVar("T")


class Registry(Generic[T]):
    """Built-in `module:name` references, and those that other packages list under the entry point `feint.<kind>s`.

    An entry is imported only when asked for. A package cannot replace a built-in name.
    """

    def __init__(self, kind: str, **built_in: str) -> None:
        self.kind = kind
        self._group = f"feint.{kind}s"
        self._built_in = {name: EntryPoint(name, reference, self._group) for name, reference in built_in.items()}

    @cached_property
    def _entries(self) -> dict[str, EntryPoint]:
        """To find them reads every installed package's metadata, which a built-in name need not wait for."""
        entries = dict(self._built_in)
        for entry in sorted(entry_points(group=self._group), key=lambda entry: entry.name):
            entries.setdefault(entry.name, entry)
        return entries

    def names(self) -> list[str]:
        return list(self._entries)

    def __getitem__(self, name: str) -> T:
        entry = self._built_in.get(name) or self._entries.get(name)
        if entry is None:
            raise unknown(self.kind, name, self._entries)
        try:
            return entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"the {self.kind} {name!r} does not import ({brief(error)}); reinstall it") from error
