"""Records the files that the user's code opens, lists, imports or looks for through Python."""

import functools
import os
import sys
import sysconfig
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from feint.base.origins import is_feints, origin_of
from feint.usercode.identity.files import Access, Found
from feint.usercode.identity.named import may_be_input

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_ENVS = str(Path(__file__).parents[2] / "simulators")
_STDLIB = ("<frozen", sysconfig.get_path("stdlib"))
_IMPORTING = ("<frozen importlib", "<frozen zipimport")
_READING_CODE = ("linecache.py", "inspect.py", "importlib/metadata/__init__.py", "importlib_metadata/__init__.py")


@dataclass
class Opened:
    found: dict[Access, Found] = field(default_factory=dict)
    """What each access found the first time."""
    writable: set[Path] = field(default_factory=set)
    """Files that it read and may change in place, such as a database."""
    on_first: Callable[[Access], None] = lambda _: None
    """Is told of each new access before that happens."""

    def paths(self, how: str) -> set[Path]:
        return {access.path for access, found in self.found.items() if access.how == how and found is not None}


ON_IMPORT: dict[Path, set[Path]] = defaultdict(set)
"""By source file, what running its top level has read. That happens once, so it is kept for later runs."""
WRITTEN: set[Path] = set()
"""What the user's code writes is its output, such as a log, even if it also reads that."""
READERS: dict[Access, Counter[Path]] = defaultdict(Counter)
"""How often each of the user's source files has asked for it. One that asked only once may keep the answer."""
FOUND: dict[Path, dict[Access, Found]] = defaultdict(dict)
"""For each source file, what this process found when it first asked for something while it ran that code."""
FILELESS = Path("<notebook>")
"""It stands for the source file of a notebook's or a calling script's code."""
_temporary: set[Path] = set()
_recording: list[Opened] = []
_thread = threading.local()


@contextmanager
def recording(opened: Opened | None = None) -> Iterator[Opened]:
    """It sees nothing inside another recording. What compiled code opens, a `Watcher` sees."""
    _install()
    with ExitStack() as stack:
        # These two raise no audit event, and every test of whether a file exists comes down to one of them.
        for name in () if _recording else ("stat", "access"):
            stack.callback(setattr, os, name, getattr(os, name))
            setattr(os, name, _noting_tests(getattr(os, name)))
        _recording.append(opened or Opened())
        stack.callback(_recording.pop)
        yield _recording[-1]


def remember_found(code: Iterable[Path], found: Mapping[Access, Found]) -> None:
    for file in code:
        for access, then in found.items():
            FOUND[file].setdefault(access, then)


def found_by(code: Iterable[Path]) -> dict[Access, Found]:
    return {access: then for file in code for access, then in FOUND[file].items()}


@functools.cache
def _install() -> None:
    sys.addaudithook(_on_event)


@functools.cache
def _noting_tests(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noting(path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _note("tested", path)
        return function(path, *arguments, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if function in abilities:
            abilities.add(noting)
    return noting


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        _note(*_EVENTS[event](*arguments))


def _opening(path: Any, mode: str | None, flags: int) -> tuple[str, Any]:
    if flags & os.O_APPEND:
        return "changed", path
    return "written" if flags & _WRITES else "writable" if flags & os.O_RDWR else "read", path


def _connecting(database: Any) -> tuple[str, Any]:
    name = os.fsdecode(database)
    return "writable", unquote(urlsplit(name).path) if name.startswith("file:") else name


def _running(code: Any) -> tuple[str, Any]:
    file = getattr(code, "co_filename", "")
    return "imported", file if file.endswith(".py") and origin_of(file) == "own" else None


_EVENTS: dict[str, Callable[..., tuple[str, Any]]] = {
    "open": _opening,
    "sqlite3.connect": _connecting,
    "exec": _running,
    "os.listdir": lambda path: ("listed", path or "."),
    "os.scandir": lambda path: ("listed", path or "."),
    "os.mkdir": lambda path, *_: ("made", path),
    "os.remove": lambda path, folder: ("changed", path if folder == -1 else None),
    "tempfile.mkdtemp": lambda path: ("temporary", path),
    "os.rename": lambda source, target, *_: ("written", target),
}


def _note(how: Any, name: Any) -> None:
    if not isinstance(name, str | bytes | os.PathLike) or getattr(_thread, "noting", False):
        return
    frames = _users_frames(sys._getframe(2), through_imports=how == "imported")
    if frames is None or "\0" in os.fsdecode(name):
        return
    # What follows opens files too.
    _thread.noting = True
    try:
        opened = _recording[-1] if _recording else Opened()
        _record(opened, how, Path(os.fsdecode(name)).absolute(), frames)
        if not _recording:
            # feint also plays the user's code to look it over, and that may fill the caches that a step then uses.
            for frame in frames:
                remember_found([_source_of(frame)], opened.found)
    except (OSError, RuntimeError):
        # Such as a circle of links, of which the user's own call will tell.
        pass
    finally:
        _thread.noting = False


def _record(opened: Opened, how: Any, path: Path, frames: list[FrameType]) -> None:
    if how == "temporary":
        _temporary.add(path)
    if not _temporary.isdisjoint((path, *path.parents)):
        how = "changed"
    if how == "written" and _forget_missing(opened, path):
        # It makes what it has missed. Unless it writes that again, later runs read it like any other input.
        return
    if how in ("written", "changed", "made"):
        if path not in WRITTEN and (how != "made" or not path.exists()):
            WRITTEN.update((path, path.resolve()))
        return
    if how == "writable":
        opened.writable.add(path)
    access = Access("read" if how == "writable" else how, path)
    if access not in opened.found:
        if path in WRITTEN or not may_be_input(path):
            return
        opened.found[access] = access.found()
        opened.on_first(access)
    READERS[access].update(set(map(_source_of, frames)))
    for frame in frames if how == "read" else ():
        if frame.f_code.co_name == "<module>":
            ON_IMPORT[_resolved(frame.f_code.co_filename)].add(path)


def _forget_missing(opened: Opened, path: Path) -> bool:
    """Returns whether it had been looked for in vain."""
    missing = [
        access for access in (Access("tested", path), Access("read", path)) if opened.found.get(access, "") is None
    ]
    for access in missing:
        del opened.found[access]
    return bool(missing)


def _source_of(frame: FrameType) -> Path:
    return FILELESS if frame.f_globals.get("__name__") == "__main__" else _resolved(frame.f_code.co_filename)


@functools.cache
def _resolved(file: str) -> Path:
    return Path(file).resolve()


def _users_frames(frame: FrameType | None, through_imports: bool) -> list[FrameType] | None:
    """Those of the user's code that asked, which are none for a package's environment. None if feint itself asked, or
    an import or a traceback."""
    own: list[FrameType] = []
    in_a_package = False
    while frame is not None:
        file = frame.f_code.co_filename
        if is_feints(file):
            return own if own or (in_a_package and file.startswith(_ENVS)) else None
        if not own and (file.endswith(_READING_CODE) or (file.startswith(_IMPORTING) and not through_imports)):
            return None
        if _is_own(file):
            own.append(frame)
        in_a_package = in_a_package or "-packages" in file or not file.startswith(_STDLIB)
        frame = frame.f_back
    # A thread of the user's.
    return own if own and _recording else None


@functools.cache
def _is_own(file: str) -> bool:
    """Finding out tests for files, which must not be noted in turn."""
    _thread.noting = True
    try:
        return origin_of(file) == "own"
    finally:
        _thread.noting = False
