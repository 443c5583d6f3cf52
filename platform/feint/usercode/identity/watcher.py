"""Sees which files of some folders are opened by compiled code or by another program, through Linux's inotify.

That does not say who opened them. So it errs on the safe side, and also reports what an editor or a backup has read.
"""

import ctypes
import os
import select
import struct
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feint.base.temporary import owner_of
from feint.usercode.identity.files import holds_input

_MODIFY, _CLOSE_NOWRITE, _OPEN, _MOVED_TO, _OVERFLOW, _IS_FOLDER = 0x2, 0x10, 0x20, 0x80, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_MOST_FOLDERS = 2000
"""Under each that it is given, nearest first."""


class Watcher:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._libc else -1
        self.is_blind = self._descriptor < 0
        """Whether it may have missed something: on another system, or beyond this one's limits."""
        if not self.is_blind:
            weakref.finalize(self, os.close, self._descriptor)
        self._paths: dict[int, list[Path]] = defaultdict(list)
        self._watched: set[Path] = set()
        self._walked: set[Path] = set()
        self._events: dict[Path, int] = defaultdict(int)
        self._turn = threading.Lock()

    def covers(self, folder: Path) -> bool:
        return folder in self._watched

    def add(self, path: Path) -> None:
        """A folder without its subfolders, or a link to a file."""
        if path in self._watched or self._libc is None or self._descriptor < 0:
            return
        self._watched.add(path)
        wanted = _OPEN | _CLOSE_NOWRITE | _MODIFY | _MOVED_TO
        number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), wanted)
        if number >= 0:
            self._paths[number].append(path)
        elif os.access(path, os.R_OK):
            self.is_blind = True

    def add_tree(self, top: Path) -> None:
        waiting = deque([top])
        for _ in range(_MOST_FOLDERS):
            if not waiting:
                return
            folder = waiting.popleft()
            if folder not in self._walked:
                self._walked.add(folder)
                self.add(folder)
                waiting += self._subfolders(folder)

    def _subfolders(self, folder: Path) -> Iterator[Path]:
        """It watches the links to files on its way, since their events are those of the folder that they lead to."""
        with suppress(OSError):
            for entry in list(os.scandir(folder)):
                if entry.is_symlink() and entry.is_file():
                    self.add(Path(entry.path))
                elif entry.is_dir() and holds_input(Path(entry.path)) and not owner_of(entry.name):
                    yield Path(entry.path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A thread empties the kernel's queue, which an environment that reads at every step would fill."""
        if self._descriptor < 0:
            yield
            return
        was_blind = self.is_blind
        self._drain()
        self._events.clear()
        self.is_blind = was_blind
        stopped, stop = os.pipe()
        thread = threading.Thread(target=self._follow, args=(stopped,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.write(stop, b"\0")
            thread.join()
            os.close(stop)
            os.close(stopped)

    def read(self) -> dict[Path, bool]:
        """The files that were read since `watching` began, each with whether it was also changed."""
        if self._descriptor >= 0:
            self._drain()
        with self._turn:
            events = dict(self._events)
        read = {}
        for path, seen in events.items():
            changed = bool(seen & (_MODIFY | _MOVED_TO))
            # One that was only opened to be written is an output.
            if seen & _CLOSE_NOWRITE or not changed:
                read[path] = changed
        return read

    def _follow(self, stopped: int) -> None:
        waiting = select.poll()
        waiting.register(stopped, select.POLLIN)
        while not waiting.poll(50):
            self._drain()

    def _drain(self) -> None:
        with self._turn, suppress(BlockingIOError):
            while True:
                self._take(os.read(self._descriptor, 1 << 20))

    def _take(self, events: bytes) -> None:
        distinct, start = set(), 0
        while start < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, start)
            start += _EVENT.size + length
            distinct.add((number, mask, events[start - length : start]))
        for number, mask, name in distinct:
            self.is_blind |= bool(mask & _OVERFLOW)
            for path in () if mask & _IS_FOLDER else self._paths[number]:
                self._events[path / os.fsdecode(name.rstrip(b"\0"))] |= mask
