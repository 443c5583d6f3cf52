"""What tells one version of the user's code from another, so that a stored result is only reused for the same.

It has four parts: its source files, the data files that are read, all that the live objects hold, and
what they did when they were tried. Each covers what the others can miss. What an episode reads later on is known only
once it has been played, and so is in its step's footprint and not in its key.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feint.base.digests import digest, digest_files
from feint.usercode.identity import reads, reloading
from feint.usercode.identity.code import SourceFiles, Statement, code_digest, statements_of
from feint.usercode.identity.files import Access, Found, content_of
from feint.usercode.identity.footprint import WORKING_FOLDER
from feint.usercode.identity.named import files_in, named_files, named_folders
from feint.usercode.identity.state import State
from feint.usercode.scripts import Script
from feint.usercode.shipped import copy_of, is_shipped

_VERSION = 3
_MOST_PLACES = 8
"""Of one attribute, which may list every file of a dataset."""


class Source(NamedTuple):
    """A file of code or data, or an installed package."""

    path: Path
    digest: str
    certain: bool = True
    """False for a file that the code only names, which may as well be its output. It is no part of a key."""

    def has_changed(self) -> bool:
        path = copy_of(self.path)
        if not path.exists():
            # A cluster's node may have it installed elsewhere.
            return not is_shipped()
        try:
            return _content(path) != self.digest
        except OSError:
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
    used: tuple[Source, ...] = ()
    """Its sources, without the code that only shares a file with it. Runs are compared by these."""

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
        code = SourceFiles(roots, [script.file.parent] if script else [])
        used = code.used_by(roots)
        opened = opened or reads.Opened()
        data = _data(code, state.strings | _strings(used), opened)
        sources = [Source(path, _content(path)) for path in (*code.files, *sorted(code.opaque | state.packages))]
        sources += data
        strings = state.strings | _strings(code.files)
        reloading.remember(code)
        # What no script has made may come from a notebook.
        running = (*code.files, *([] if script else [reads.FILELESS]))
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
            folders=_folders(code, strings | set(variables.values())),
            used=tuple(_used(sources, used, state)),
        )

    def contents(self) -> dict[str, str]:
        """The digest of each source by its name, which is the same on every machine."""
        return _named(self.used)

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


def _strings(code: Mapping[Path, list[Statement]]) -> set[str]:
    return {text for statements in code.values() for statement in statements for text in statement.strings}


def _used(sources: Iterable[Source], code: Mapping[Path, list[Statement]], state: State) -> Iterator[Source]:
    packages = {name.partition(".")[0] for each in code.values() for statement in each for name in statement.imports}
    for source in sources:
        if code.get(source.path):
            yield Source(source.path, code_digest(code[source.path]))
        elif source.path.is_dir():
            if source.path.name in packages or source.path in state.packages:
                yield source
        elif source.path not in code:
            yield source


def _data(code: SourceFiles, strings: set[str], opened: reads.Opened) -> list[Source]:
    read = (opened.paths("read") - opened.writable).union(*(reads.ON_IMPORT.get(file, ()) for file in code.files))
    read = {file.resolve() for file in read if file.is_file()} - code.files.keys() - reads.WRITTEN
    named = named_files(strings, {Path.cwd(), *(file.parent for file in (*code.files, *read))})
    named = named.union(*map(files_in, opened.paths("listed")))
    others = {file.resolve() for file in named} - read - reads.WRITTEN
    return [Source(file, _content(file), certain=file in read) for file in sorted(read | others)]


def _places(code: SourceFiles, sources: Iterable[Source], state: State, unsteady: set[str]) -> dict[str, str]:
    places = {source.digest: str(source.path.parent) for source in sources if source.path in code.files}
    for entry in state.places.keys() - unsteady:
        places |= {digest([entry, index]): path for index, path in enumerate(state.places[entry][:_MOST_PLACES])}
    return places | {WORKING_FOLDER: str(Path.cwd())}


def _folders(code: SourceFiles, strings: set[str]) -> frozenset[Path]:
    homes = {Path.cwd(), *(file.parent for file in code.files)}
    bases = {base for home in homes for base in (home, *home.parents[:-1])}
    return frozenset(homes | named_folders(strings, bases | {Path.home()}))


def _content(path: Path) -> str:
    if path.is_dir():
        return digest_files(sorted(path.rglob("*.py")) or sorted(filter(Path.is_file, path.iterdir())))
    return code_digest(statements_of(path)) if path.suffix == ".py" else content_of(path)
