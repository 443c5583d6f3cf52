"""The files and folders that some strings may stand for. They say where compiled code is likely to read."""

import os
import re
import tempfile
from collections.abc import Iterable, Set
from fnmatch import fnmatchcase
from pathlib import Path

from feint.base.origins import origin_of

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_LONGEST_PATH = 4096
_TEXTS = (".xml", ".urdf", ".sdf", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".csv")
_LONGEST_TEXT = 1 << 18
_LEADS_ELSEWHERE = re.compile(r"""(?<![\w./<])(?:~|\.\.)?/[^"'<>,;\n]+""")


def may_be_input(path: Path) -> bool:
    return not f"{path}/".startswith(_SYSTEM) and origin_of(path) != "library"


def named_files(strings: Set[str], folders: Iterable[Path]) -> set[Path]:
    """Files that exist and that these strings may stand for, in these folders or in those that the strings name."""
    names = set(filter(_may_be_path, strings))
    globs = [text for text in names if re.search(r"\*.*\.[A-Za-z]\w*$", text)]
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
    return set(filter(_is_data, found))


def named_folders(strings: Iterable[str], bases: Iterable[Path]) -> set[Path]:
    """Those that the strings name from these bases, or name a file in. A format counts as far as its first field."""
    heads = {re.split(r"[*{%]", text.removeprefix("*/"))[0] for text in strings}
    names = {os.path.expanduser(head) for head in heads if _may_be_path(head)}  # noqa: PTH111
    found = set()
    for base in bases:
        starts = {"", "..", ".", *_listing(base)}
        for name in (name for name in names if name.partition("/")[0] in starts):
            path = Path(os.path.normpath(base / name))
            found.add(path if os.path.isdir(path) or "/" not in name else path.parent)  # noqa: PTH112
    too_wide = {Path("/"), Path(tempfile.gettempdir())}
    return {folder for folder in found - too_wide if os.path.isdir(folder) and may_be_input(folder)}  # noqa: PTH112


def folders_named_in(file: Path) -> set[Path]:
    """Those outside its own, such as a MuJoCo model's `meshdir` or a config's data."""
    if file.suffix.lower() not in _TEXTS:
        return set()
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return named_folders(map(str.strip, _LEADS_ELSEWHERE.findall(stream.read(_LONGEST_TEXT))), [file.parent])
    except OSError:
        return set()


def files_in(folder: Path) -> set[Path]:
    return set(filter(_is_data, (folder / name for name in _listing(folder))))


def _may_be_path(text: str) -> bool:
    return len(text) < _LONGEST_PATH and "\0" not in text and re.search(r"\w", text) is not None


def _is_data(file: Path) -> bool:
    return file.suffix not in (".py", ".pyc") and os.path.isfile(file) and may_be_input(file)  # noqa: PTH113


def _listing(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError:
        return []
