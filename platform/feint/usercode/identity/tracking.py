"""Follows a worker's steps, and gives the footprint of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from pathlib import Path

from feint.usercode.identity import Fingerprint, places_of, reads, reloading
from feint.usercode.identity.files import Access, Found
from feint.usercode.identity.footprint import CHANGED, Entry, Footprint
from feint.usercode.identity.named import files_in, folders_named_in, may_be_input
from feint.usercode.identity.watcher import Watcher
from feint.usercode.shipped import copy_of, original_of

_NO_DATA = (".py", ".pyc", ".ipynb", ".so")


class Tracker:
    def __init__(self, store: Path | None) -> None:
        """`store` is its folder, if it has one."""
        self._store = store
        self._watcher = Watcher()
        reloading.empty_caches()

    @contextmanager
    def tracking(self, fingerprints: Sequence[Fingerprint], keyed: Set[Path]) -> Iterator[None]:
        """
        Args:
            fingerprints: of the user's code that the step runs.
            keyed: the files of the run's policies, which feint reads itself, and which count in keys.
        """
        self._fingerprints, self._keyed = fingerprints, keyed
        self._code = {file for each in fingerprints for file in each.code}
        self._opened = reads.Opened(on_first=self._watch_around)
        for folder in sorted({folder for each in fingerprints for folder in each.folders}, reverse=True):
            self._watcher.add_tree(copy_of(folder))
        with self._watcher.watching(), reads.recording(self._opened):
            try:
                yield
            finally:
                # A step that fails may have filled a cache too.
                self._remember()

    def footprint(self) -> Footprint:
        """So far. What the same code has read in this process before counts, since it may have kept that."""
        self._remember()
        here = reads.found_by(self._code)
        found = {
            access._replace(path=original_of(access.path)): then if _is_same(access, then) else CHANGED
            for access, then in here.items()
        }
        for each in self._fingerprints:
            found = dict(each.found) | found
        return Footprint(tuple(self._entries(found)), places_of(self._fingerprints))

    def _watch_around(self, access: Access) -> None:
        """Compiled code is often handed a file that Python has listed, or one that a config names."""
        self._watcher.add(access.path if access.how == "listed" else access.path.parent)
        if access.how == "read":
            for folder in folders_named_in(access.path):
                self._watcher.add_tree(folder)

    def _remember(self) -> None:
        found = dict(self._opened.found)
        self._add_unseen(found)
        reads.remember_found(self._code, found)

    def _add_unseen(self, found: dict[Access, Found]) -> None:
        """What Python did not open."""
        read = self._watcher.read()
        if self._watcher.is_blind:
            named = (source.path for each in self._fingerprints for source in each.sources if not source.certain)
            read = dict.fromkeys(map(copy_of, named), False) | read
        known = {access.path for access in (*found, *reads.found_by(self._code)) if access.how == "read"}
        waiting = [file for file in read.keys() - known if self._is_data(file)]
        folders = {file.parent for file in waiting} - {file.parent for file in known}
        while waiting:
            access = Access("read", file := waiting.pop())
            if access in found or (content := access.found()) is None:
                continue
            found[access] = CHANGED if read.get(file) else content
            # Which code asked is not known, so any in a folder above it may keep it.
            reads.READERS[access].update(source for source in self._code if file.is_relative_to(source.parent))
            # It may have led to folders that were not yet watched, as a model does to its meshes.
            for folder in folders_named_in(file):
                if not self._watcher.covers(folder):
                    self._watcher.add_tree(folder)
                    waiting += filter(self._is_data, files_in(folder))
        # It may have listed these, or looked there for a file that is missing.
        for folder in folders - {copy_of(file.parent) for file in self._code}:
            found.setdefault(Access("listed", folder), Access("listed", folder).found())

    def _is_data(self, file: Path) -> bool:
        feints = (*self._keyed, *filter(None, [self._store]))
        if file.suffix in _NO_DATA or file.name.startswith(".") or file in reads.WRITTEN:
            return False
        return not any(map(original_of(file).is_relative_to, feints)) and may_be_input(file)

    def _entries(self, found: Mapping[Access, Found]) -> Iterator[Entry]:
        written = set(map(original_of, reads.WRITTEN)).union(*(each.written for each in self._fingerprints))
        outputs = _names_by_folder([*written, *filter(None, [self._store])])
        # A folder of nothing but its outputs may be listed for the next log's name.
        inputs = _names_by_folder(access.path for access in found if access.how in ("read", "imported"))
        logs = {path.parent for path in written} - inputs.keys() - {file.parent for file in self._code}
        for access, then in sorted(found.items()):
            if access.how == "listed":
                if access.path not in logs:
                    yield Entry.of(access, then, outputs[access.path])
            elif access.path not in written and access.path.resolve() not in self._code:
                yield Entry.of(access, then)


def _is_same(access: Access, then: Found) -> bool:
    """A folder is judged later, without what was written to it."""
    return access.how == "listed" or access.found() == then


def _names_by_folder(paths: Iterable[Path]) -> dict[Path, set[str]]:
    names: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        for part in (path, *path.parents):
            names[part.parent].add(part.name)
    return names
