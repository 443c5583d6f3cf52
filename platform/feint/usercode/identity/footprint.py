"""The files that a result depends on, as its marker keeps them. A result whose files have changed counts as absent."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from feint.base.digests import digest
from feint.usercode.identity.files import Access, Found
from feint.usercode.shipped import copy_of

CHANGED = "changed"
"""Was found of a file that did not stay the same. No file will ever match it."""
WORKING_FOLDER = "."


class Entry(NamedTuple):
    how: Any
    path: str
    found: str | None
    outputs: tuple[str, ...] = ()
    """The names in a listed folder that do not count."""

    @classmethod
    def of(cls, access: Access, found: Found, outputs: Iterable[str] = ()) -> "Entry":
        outputs = tuple(sorted(outputs))
        return cls(access.how, str(access.path), _written(found, outputs), outputs)

    def holds_at(self, path: Path) -> bool:
        return _written(Access(self.how, copy_of(path)).found(), self.outputs) == self.found


class Footprint(NamedTuple):
    entries: tuple[Entry, ...]
    places: dict[str, str]
    """Where the user's code and the paths that it holds were, by names that stay the same if the project is moved."""

    @classmethod
    def from_json(cls, written: Any) -> "Footprint":
        entries, places = written
        return cls(tuple(Entry(how, path, found, tuple(names)) for how, path, found, names in entries), dict(places))

    def joined(self, other: "Footprint") -> "Footprint":
        return Footprint(tuple(dict.fromkeys((*self.entries, *other.entries))), other.places | self.places)

    def holds(self, places: Mapping[str, str]) -> bool:
        """Whether every file is as it was, for code that is now in these places."""
        known = {name: (Path(then), Path(places[name])) for name, then in self.places.items() if name in places}
        if all(then == now for then, now in known.values()):
            return all(entry.holds_at(Path(entry.path)) for entry in self.entries)
        working = {known.pop(WORKING_FOLDER)} if WORKING_FOLDER in known else set()
        moves = set(known.values())
        return all(_holds_after(entry, moves, working) for entry in self.entries)


def _holds_after(entry: Entry, moves: set[tuple[Path, Path]], working: set[tuple[Path, Path]]) -> bool:
    """It cannot be told how the code came by the path, so the file must be the same wherever that may now lead."""
    old = Path(entry.path)

    def moved(then: Path, now: Path) -> Path:
        return Path(os.path.normpath(now / os.path.relpath(old, then)))

    around = sorted((len(then.parts), moved(then, now)) for then, now in moves if old.is_relative_to(then))
    expected = {path for _, path in around[-1:]}
    possible = {old, *(moved(*move) for move in working if old.is_relative_to(move[0]))}
    possible |= set() if expected else {moved(*move) for move in moves}
    paths = expected | {path for path in possible if os.path.exists(copy_of(path))}  # noqa: PTH110
    return all(map(entry.holds_at, paths or {old}))


def _written(found: Found, outputs: Iterable[str]) -> str | None:
    return digest(sorted(found.difference(outputs))) if isinstance(found, frozenset) else found
