"""The data files that the user's code opens or names."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from feint.base.origins import is_feints, origin_of

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_LONGEST_PATH = 4096


@dataclass
class Opened:
    read: set[Path] = field(default_factory=set)
    listed: set[Path] = field(default_factory=set)
    """Folders."""


ON_IMPORT: dict[Path, set[Path]] = defaultdict(set)
"""By source file, what running its top level has read. That happens once, so it is kept for later runs."""
WRITTEN: set[Path] = set()
"""What the user's code writes is its output, such as a log, even if it also reads that."""
_recording: list[Opened] = []


@contextmanager
def recording() -> Iterator[Opened]:
    """It sees what Python opens, but not inside another recording. What compiled code opens, `named_files` finds."""
    _install()
    _recording.append(opened := Opened())
    try:
        yield opened
    finally:
        _recording.pop()


@cache
def _install() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recording or event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
        return
    caller = _users_frame(sys._getframe(1))
    if caller is None:
        return
    path = Path(os.fsdecode(arguments[0] or ".")).absolute()
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        WRITTEN.add(path.resolve())
        return
    (_recording[-1].read if event == "open" else _recording[-1].listed).add(path)
    while event == "open" and caller is not None and not is_feints(caller.f_code.co_filename):
        if caller.f_code.co_name == "<module>":
            ON_IMPORT[Path(caller.f_code.co_filename).resolve()].add(path)
        caller = caller.f_back


def _users_frame(frame: FrameType | None) -> FrameType | None:
    """That of the user's code that asked, unless an import, a traceback or feint itself lies between."""
    while frame is not None:
        file = frame.f_code.co_filename
        if is_feints(file) or file.startswith("<frozen importlib") or file.endswith("linecache.py"):
            return None
        if origin_of(file) == "own":
            return frame
        frame = frame.f_back
    return None


def is_data(file: Path) -> bool:
    if str(file).startswith(_SYSTEM) or not os.path.isfile(file):  # noqa: PTH113
        return False
    return file.resolve() not in WRITTEN and origin_of(file) != "library"


def named_files(strings: Set[str], patterns: Set[str], folders: Iterable[Path]) -> set[Path]:
    """Files that exist and that these strings may stand for, in these folders or in those that the strings name."""
    names = {text for text in strings if len(text) < _LONGEST_PATH and re.search(r"\w", text) and "\0" not in text}
    globs = [text for text in patterns | names if re.search(r"\*.*\.[A-Za-z]\w*$", text)]
    absolute = {Path(name).expanduser() for name in names if name.startswith(("/", "~/"))}
    absolute |= {Path(text).parent for text in globs if text.startswith("/")}
    found, places = set(absolute), set(folders) | set(filter(os.path.isdir, absolute))
    names |= {os.path.dirname(text).removeprefix("*/") for text in globs} - {""}  # noqa: PTH120
    for _ in range(3):
        for folder in list(places):
            listing = {"..", ".", *_listing(folder)}
            found |= {folder / name for name in names if name.partition("/")[0] in listing}
            found |= {folder / name for name in listing if any(fnmatchcase(name, Path(g).name) for g in globs)}
        places |= {path.resolve() for path in found if os.path.isdir(path)}  # noqa: PTH112
    return {file for file in found if file.suffix not in (".py", ".pyc") and is_data(file)}


def files_in(folder: Path) -> set[Path]:
    return {file for name in _listing(folder) if not name.endswith((".py", ".pyc")) and is_data(file := folder / name)}


def _listing(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError:
        return []
