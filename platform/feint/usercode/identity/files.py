"""What code can learn from a path: a file's content, a folder's names, or whether anything is there."""

import os
import time
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from feint.base.digests import digest, digest_files
from feint.usercode.identity.code import code_digest, statements_of

_LARGEST_READ = 512 << 20
"""A larger file counts by its size and its time."""
_CLOCK_TICK_NS = 2 * 10**9
"""Two writes that are this close may leave the same time on a file."""
_RUN_MARKS = (".attempt", "cells.json", "trials.json", "mlflow.db")
_VENV_MARKS = ("pyvenv.cfg", "conda-meta")

Found: TypeAlias = str | frozenset[str] | None
"""A digest, `file`, `folder` or a folder's names. None if nothing is there."""


class Access(NamedTuple):
    how: Literal["read", "imported", "listed", "tested"]
    path: Path

    def found(self) -> Found:
        """What it would find now."""
        try:
            if self.how == "listed":
                return frozenset(entry.name for entry in os.scandir(self.path) if _is_listed(entry))
            if self.path.is_dir():
                return "folder"
            if not self.path.is_file():
                return None
            if self.how == "imported":
                return code_digest(statements_of(self.path))
            return content_of(self.path) if self.how == "read" else "file"
        except (OSError, ValueError):
            return None


def content_of(file: Path) -> str:
    """A file that many steps depend on is read once."""
    status = file.stat()
    if status.st_size > _LARGEST_READ:
        return digest([status.st_size, status.st_mtime_ns])
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return digest_files([file])
    return _settled_content(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(1 << 17)
def _settled_content(file: Path, stamp: tuple[int, ...]) -> str:
    return digest_files([file])


def holds_input(folder: Path) -> bool:
    """Whether it is neither hidden, nor a cache, a virtual environment or a run."""
    if folder.name.startswith(".") or folder.name == "__pycache__":
        return False
    return not any(os.path.exists(folder / mark) for mark in (*_RUN_MARKS, *_VENV_MARKS))  # noqa: PTH110


def _is_listed(entry: os.DirEntry[str]) -> bool:
    """A run makes `runs/` or its own folder, often beside the user's files."""
    if entry.is_dir():
        return entry.name != "runs" and holds_input(Path(entry.path))
    return not entry.name.startswith(".")
