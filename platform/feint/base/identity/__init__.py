"""What tells one version of the user's code from another, so that a stored result is only reused for the same.

It has four parts: the source that can be reached, the data files that are read, all that the live objects hold, and
what they did when they were tried. Each covers what the others can miss.
"""

import os
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from feint.base.digests import digest, digest_files
from feint.base.identity import reads, reloading
from feint.base.identity.code import ReachableCode, code_digest
from feint.base.identity.state import State
from feint.base.scripts import Script
from feint.base.shipped import copy_of, is_shipped

_LARGEST_READ = 512 << 20
"""A larger file counts by its size and its time."""


class Source(NamedTuple):
    """A file of code or data, or an installed package."""

    path: Path
    digest: str
    wanted: frozenset[str] | None = None
    """For code: the names at its top that can be reached, unless all can."""
    certain: bool = True
    """False for a file that the code only names, which may as well be its output."""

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
        sources += _data(code, strings, opened or reads.Opened())
        reloading.remember(code)
        unsteady = {path for other in states[1:] for path in state.changed(other)}
        held = {path: entry for path, entry in state.entries.items() if path not in unsteady}
        variables = {name: value for name, value in os.environ.items() if name in strings}
        if state.unseen and not uncertainty:
            uncertainty = f"it holds {state.unseen[0]}, which feint cannot look into"
        parts = [sorted(source.digest for source in sources), _named(sources), held, variables, behaviour]
        return cls(uuid.uuid4().hex if uncertainty else digest(parts), tuple(sources), uncertainty)

    def contents(self) -> dict[str, str]:
        """The digest of each source by its name, which is the same on every machine."""
        return _named(self.sources)

    def changed(self) -> list[Source]:
        """Installed packages are left to the nodes' own upkeep."""
        return [source for source in self.sources if not source.path.is_dir() and source.has_changed()]


def _named(sources: Iterable[Source]) -> dict[str, str]:
    digests: dict[str, list[str]] = {}
    for source in sources:
        name = f"{source.path.parent.name}/__init__.py" if source.path.name == "__init__.py" else source.path.name
        digests.setdefault(name, []).append(source.digest)
    return {name: digest(sorted(found)) for name, found in digests.items()}


def _data(code: ReachableCode, strings: set[str], opened: reads.Opened) -> list[Source]:
    read = opened.read.union(*(reads.ON_IMPORT.get(file, ()) for file in code.wanted))
    read = {file.resolve() for file in read if reads.is_data(file)} - code.wanted.keys()
    patterns = set[str]().union(*(mentions.patterns for mentions in code.mentions.values()))
    named = reads.named_files(strings, patterns, {Path.cwd(), *(file.parent for file in (*code.wanted, *read))})
    named = named.union(*map(reads.files_in, opened.listed))
    others = {file.resolve() for file in named} - read
    return [Source(file, _content(file), certain=file in read) for file in sorted(read | others)]


def _content(path: Path, wanted: frozenset[str] | None = None) -> str:
    if path.is_dir():
        return digest_files(sorted(path.rglob("*.py")) or sorted(filter(Path.is_file, path.iterdir())))
    if path.suffix == ".py":
        return code_digest(path, wanted)
    status = path.stat()
    return digest([status.st_size, status.st_mtime_ns]) if status.st_size > _LARGEST_READ else digest_files([path])
