"""What tells one version of the user's code from another, so that a stored result is only reused for the same.

It has four parts: the source that can be reached, the data files that are read, all that the live objects hold, and
what they did when they were tried. Each covers what the others can miss. What an episode reads later on is known only
once it has been played, and so is in its step's footprint and not in its key.
"""

import os
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feint.base.digests import digest, digest_files
from feint.base.shipped import copy_of, is_shipped
from feint.usercode.identity import reads, reloading
from feint.usercode.identity.code import ReachableCode, code_digest
from feint.usercode.identity.files import Access, Found, content_of
from feint.usercode.identity.footprint import WORKING_FOLDER
from feint.usercode.identity.named import files_in, named_files, named_folders
from feint.usercode.identity.state import State
from feint.usercode.scripts import Script

_VERSION = 2
"""The steps that were stored under version 1 have no footprint."""
_MOST_PLACES = 8
"""Of one attribute, which may list every file of a dataset."""


class Source(NamedTuple):
    """A file of code or data, or an installed package."""

    path: Path
    digest: str
    wanted: frozenset[str] | None = None
    """For code: the names at its top that can be reached, unless all can."""
    certain: bool = True
    """False for a file that the code only names, which may as well be its output. It is no part of a key."""

    def has_changed(self) -> bool:
        path = copy_of(self.path)
        if not path.exists():
            # A cluster's node may have it installed elsewhere.
            return not is_shipped()
        try:
            return _content(path, self.wanted) != self.digest
        except (OSError, SyntaxError):
            return True


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    """Of all four parts. It differs between processors if the code's results do."""
    sources: tuple[Source, ...]
    uncertainty: str = ""
    """Why feint cannot tell whether it is the same as before. The digest is then a new one each time."""
    code: tuple[Path, ...] = ()
    """Its source files."""
    found: dict[Access, Found] = field(default_factory=dict, compare=False)
    """What its code asked of the file system before the run. Every step depends on that."""
    written: frozenset[Path] = frozenset()
    places: dict[str, str] = field(default_factory=dict, compare=False)
    """As a `Footprint` has them."""
    folders: frozenset[Path] = frozenset()
    """Where compiled code may read for it."""

    @classmethod
    def of(
        cls,
        states: Sequence[State],
        behaviour: Any = None,
        opened: reads.Opened | None = None,
        script: Script | None = None,
        files: Iterable[Path] = (),
        uncertainty: str = "",
    ) -> "Fingerprint":
        """
        Args:
            states: descriptions of the same thing. An entry on which they differ, such as a clock's time, is left out.
            behaviour: what it did, as JSON can hold it.
            script: the function that made it.
            files: modules that count although none of their objects was reached.
        """
        state = states[0]
        roots = {file: set[str]() for file in files} | state.definitions
        if script:
            roots[script.file] = roots.get(script.file, set()) | {script.name}
        code = ReachableCode(roots, [script.file.parent] if script else [])
        sources = [Source(file, code_digest(file, wanted), wanted) for file, wanted in code.wanted.items()]
        sources += [Source(path, _content(path)) for path in sorted(code.packages | state.packages | code.binaries)]
        strings = state.strings.union(*(mentions.strings for mentions in code.mentions.values()))
        patterns = set[str]().union(*(mentions.patterns for mentions in code.mentions.values()))
        opened = opened or reads.Opened()
        sources += _data(code, strings, patterns, opened)
        reloading.remember(code)
        # What no script has made may come from a notebook.
        running = (*code.wanted, *([] if script else [reads.FILELESS]))
        reads.remember_found(running, opened.found)
        unsteady = {path for other in states[1:] for path in state.changed(other)}
        held = {path: entry for path, entry in state.entries.items() if path not in unsteady}
        variables = {name: value for name, value in os.environ.items() if name in strings}
        if state.unseen and not uncertainty:
            uncertainty = f"it holds {state.unseen[0]}, which feint cannot look into"
        certain = [source for source in sources if source.certain]
        parts = [_VERSION, sorted(source.digest for source in certain), _named(certain), held, variables, behaviour]
        return cls(
            digest=uuid.uuid4().hex if uncertainty else digest(parts),
            sources=tuple(sources),
            uncertainty=uncertainty,
            code=running,
            found=reads.found_by(running),
            written=frozenset(reads.WRITTEN),
            places=_places(code, sources, state, unsteady),
            folders=_folders(code, strings | patterns | set(variables.values())),
        )

    def contents(self) -> dict[str, str]:
        """The digest of each source by its name, which is the same on every machine."""
        return _named(self.sources)

    def changed(self) -> list[Source]:
        """Installed packages are left to the nodes' own upkeep."""
        return [source for source in self.sources if not source.path.is_dir() and source.has_changed()]


def places_of(fingerprints: Iterable[Fingerprint]) -> dict[str, str]:
    return {name: place for fingerprint in fingerprints for name, place in fingerprint.places.items()}


def _named(sources: Iterable[Source]) -> dict[str, str]:
    digests: dict[str, list[str]] = {}
    for source in sources:
        name = f"{source.path.parent.name}/__init__.py" if source.path.name == "__init__.py" else source.path.name
        digests.setdefault(name, []).append(source.digest)
    return {name: digest(sorted(found)) for name, found in digests.items()}


def _data(code: ReachableCode, strings: set[str], patterns: set[str], opened: reads.Opened) -> list[Source]:
    read = (opened.paths("read") - opened.writable).union(*(reads.ON_IMPORT.get(file, ()) for file in code.wanted))
    read = {file.resolve() for file in read if file.is_file()} - code.wanted.keys() - reads.WRITTEN
    named = named_files(strings, patterns, {Path.cwd(), *(file.parent for file in (*code.wanted, *read))})
    named = named.union(*map(files_in, opened.paths("listed")))
    others = {file.resolve() for file in named} - read - reads.WRITTEN
    return [Source(file, _content(file), certain=file in read) for file in sorted(read | others)]


def _places(code: ReachableCode, sources: Iterable[Source], state: State, unsteady: set[str]) -> dict[str, str]:
    places = {source.digest: str(source.path.parent) for source in sources if source.path in code.wanted}
    for entry in state.places.keys() - unsteady:
        places |= {digest([entry, index]): path for index, path in enumerate(state.places[entry][:_MOST_PLACES])}
    return places | {WORKING_FOLDER: str(Path.cwd())}


def _folders(code: ReachableCode, strings: set[str]) -> frozenset[Path]:
    homes = {Path.cwd(), *(file.parent for file in code.wanted)}
    bases = {base for home in homes for base in (home, *home.parents[:-1])}
    return frozenset(homes | named_folders(strings, bases | {Path.home()}))


def _content(path: Path, wanted: frozenset[str] | None = None) -> str:
    if path.is_dir():
        return digest_files(sorted(path.rglob("*.py")) or sorted(filter(Path.is_file, path.iterdir())))
    return code_digest(path, wanted) if path.suffix == ".py" else content_of(path)
