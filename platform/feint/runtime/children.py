"""Processes that call functions for this one, and end when it does, with all that they have started. Linux only.

It imports nothing slow, so that a command can fork before it loads torch.
"""

import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn, Self, TypeVar

import psutil

T = TypeVar("T")
SUPPORTED = sys.platform == "linux"
"""macOS's system libraries do not survive a fork, and only Linux tells a child that its parent was killed."""
_PR_SET_PDEATHSIG = 1
_SPAWNED = "import sys; sys.path[:] = sys.argv[2:]; from feint.runtime.children import serve; serve(int(sys.argv[1]))"


class Child:
    """What it prints is dropped."""

    def __init__(self, pid: int, ours: socket.socket, reap: Callable[[], object]) -> None:
        self._pid = pid
        self._reap = reap
        self.connection = Connection(ours.detach())

    @classmethod
    def forked(cls, warm_up: Callable[[], object] = lambda: None) -> Self:
        """A copy of this process, which must not yet have started a thread, used a GPU or run a user's code.

        It calls `warm_up` at once, and ignores an error, which the call that needs the same work will meet again.
        """

        def main() -> None:
            # Even in the middle of a call. The kernel means the thread that forks, which is the command's main one.
            on_parents_death(signal.SIGTERM)
            serve(theirs.fileno(), warm_up)

        ours, theirs = socket.socketpair()
        with theirs:
            pid = fork(main, theirs.fileno())
        return cls(pid, ours, lambda: os.waitpid(pid, 0))

    @classmethod
    def spawned(cls) -> Self:
        """A new interpreter."""
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _SPAWNED, str(theirs.fileno()), *map(str, sys.path)]
            nowhere = subprocess.DEVNULL
            process = subprocess.Popen(
                command, stdin=nowhere, stdout=nowhere, stderr=nowhere, pass_fds=[theirs.fileno()]
            )
        return cls(process.pid, ours, process.wait)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Raises what the function raises, and `EOFError` or `OSError` if the child has died."""
        self.send(function, *arguments)
        return self.receive()

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        self.connection.send((function, arguments))

    def receive(self) -> Any:
        result, error = self.connection.recv()
        if error:
            raise error
        return result

    def close(self) -> None:
        if not self.connection.closed:
            kill_tree(self._pid)
            self.connection.close()
            with suppress(ChildProcessError):
                self._reap()


parent: Connection
"""In a `Child`, the other end of its connection."""


def serve(descriptor: int, warm_up: Callable[[], object] = lambda: None) -> NoReturn:
    global parent
    parent = Connection(descriptor)
    # Its imports make lasting objects, and little else is made here.
    gc.disable()
    # Ctrl-C reaches every process of a terminal, and the parent decides what ends.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: _end())
    parent_id = os.getppid()
    try:
        with suppress(Exception):
            warm_up()
        # A process that the parent has forked may hold the connection open after its death.
        while os.getppid() == parent_id:
            if not parent.poll(1):
                continue
            function, arguments = parent.recv()
            gc.freeze()
            gc.enable()
            answer: tuple[object, Exception | None]
            try:
                answer = function(*arguments), None
            except Exception as error:
                answer = None, error
            parent.send(answer)
    finally:
        _end()


def _end() -> NoReturn:
    kill_tree(os.getpid())
    os._exit(0)


def fork(main: Callable[[], object], kept: int) -> int:
    """The new process runs `main`, and never returns. Of the open files it has only `kept`, so it holds no lock."""
    # Or else the collector would write to every object, and so copy its page.
    gc.freeze()
    if pid := os.fork():
        return pid
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(nowhere, standard)
        os.closerange(3, kept)
        os.closerange(kept + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
        main()
    finally:
        os._exit(1)


def on_parents_death(number: signal.Signals) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def kill_tree(pid: int) -> None:
    """A process and its descendants, such as a simulator's server."""
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (*top.children(recursive=True), top):
            with suppress(psutil.Error):
                process.kill()
