"""Removes what killed runs left on this machine."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from feint.base.temporary import abandoned_in, owner_of, remove, remove_abandoned, temporary_name

_SESSION_NOTE = "ray-session-"
_START_SECONDS = 300
"""Ray names its session at most this long after the note was written."""


@contextmanager
def noting_ray_session() -> Iterator[None]:
    """Round the life of a Ray that this process starts. Only a kill leaves the note, so other runs keep their logs."""
    note = _ray_folder() / temporary_name(_SESSION_NOTE)
    # Ray itself reports a folder that cannot be written.
    with suppress(OSError):
        if not note.parent.exists():
            note.parent.mkdir(parents=True, exist_ok=True)
            # Ray opens it to all, since every user's sessions lie there.
            note.parent.chmod(0o777)
        note.touch()
    try:
        yield
    finally:
        remove(note)


def remove_leftovers() -> None:
    for note in abandoned_in(_ray_folder()):
        for session in _sessions_of(note):
            remove(session)
        remove(note)
    remove_abandoned()


def _ray_folder() -> Path:
    """As Ray chooses it. A run that finds every step stored does not import Ray to ask."""
    system = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR", system), "ray")


def _sessions_of(note: Path) -> Iterator[Path]:
    """Ray names a session by the time and by the process that started it."""
    owner = owner_of(note.name)
    assert owner
    with suppress(OSError):
        written = note.stat().st_mtime
        for session in note.parent.glob(f"session_*_{owner.pid}"):
            with suppress(ValueError):
                named = datetime.strptime(session.name, f"session_%Y-%m-%d_%H-%M-%S_%f_{owner.pid}")
                if -1 <= named.timestamp() - written <= _START_SECONDS:
                    yield session
