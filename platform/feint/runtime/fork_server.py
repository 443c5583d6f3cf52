"""A process that has imported torch and feint and done nothing else. Workers are forked from it in milliseconds.

They are as clean as Ray's: no thread, GPU, open simulator or code of the user's comes to them from the driver.
The standard library's forkserver would run the user's script again, and each of loky's workers imports torch anew.
"""

import asyncio
import ctypes
import gc
import importlib
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import cloudpickle

from feint.base.errors import StepError, brief
from feint.runtime import children
from feint.runtime.children import Child
from feint.runtime.connection import MMAP_THRESHOLD, TRIM_THRESHOLD
from feint.runtime.store import Store
from feint.runtime.worker import Worker

_LENGTH = struct.Struct("!Q")
"""It precedes each message between the driver and a worker."""
_STATUS_SECONDS = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_idle_servers: list[Child] = []
"""A new one takes seconds to import torch, so one that a run has used waits for this process's next run."""
os.register_at_fork(after_in_child=_idle_servers.clear)


@contextmanager
def forked_early() -> Iterator[None]:
    """For a command that has only imported so far. Its server is a copy of it, and so need not import again."""
    _idle_servers.append(Child.forked())
    try:
        yield
    finally:
        while _idle_servers:
            _idle_servers.pop().close()


class ForkServer:
    """One run's use of a server, from its first worker on."""

    _child: Child | None = None

    def start_worker(self, store: Store, threads: int) -> tuple[int, socket.socket]:
        """Its process id, and a socket that takes steps, and gives statuses and then each step's result."""
        self._child = self._child or (_idle_servers.pop() if _idle_servers else Child.spawned())
        environment = {"OMP_NUM_THREADS": str(threads), **os.environ, "RAY_ENABLE_AUTO_CONNECT": "0"}
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                self._child.send(_fork_worker, pickle.dumps(store), environment, os.getcwd(), sys.path)  # noqa: PTH109
                send_handle(self._child.connection, theirs.fileno(), 0)
                return self._child.receive(), ours
            except BaseException:
                self._child.close()
                self._child = None
                raise

    def end_worker(self, pid: int) -> None:
        if self._child:
            with suppress(EOFError, OSError):
                self._child.call(_end_worker, pid)

    def release(self) -> None:
        """Once its workers have ended."""
        if self._child:
            _idle_servers.append(self._child)
            self._child = None


def framed(message: object) -> bytes:
    content = cloudpickle.dumps(message)
    return _LENGTH.pack(len(content)) + content


async def receive(worker: socket.socket) -> Any:
    """Raises `EOFError` if it has died."""

    async def read(size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            if not (part := await asyncio.get_running_loop().sock_recv(worker, size - len(content))):
                raise EOFError
            content += part
        return content

    return pickle.loads(await read(*_LENGTH.unpack(await read(_LENGTH.size))))


def _fork_worker(store: bytes, environment: dict[str, str], folder: str, import_path: list[str]) -> int:
    """The store stays pickled until then, since one on S3 starts threads."""
    descriptor = recv_handle(children.parent)

    def main() -> None:
        children.on_parents_death(signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # The driver may have changed all of these since the server began.
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.path[:] = import_path
        importlib.invalidate_caches()
        gc.set_threshold(100_000)
        _keep_freed_memory()
        _work(Worker(pickle.loads(store), logs=False), socket.socket(fileno=descriptor))

    try:
        return children.fork(main, descriptor)
    finally:
        os.close(descriptor)


def _end_worker(pid: int) -> None:
    children.kill_tree(pid)
    os.waitpid(pid, 0)


def _keep_freed_memory() -> None:
    """What `WORKER_ENVIRONMENT` does for a new process. Only glibc has it."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD)


def _work(worker: Worker, driver: socket.socket) -> None:
    sending, busy = threading.Lock(), threading.Event()

    def report() -> None:
        while busy.wait():
            time.sleep(_STATUS_SECONDS)
            with sending:
                if busy.is_set():
                    driver.sendall(framed(worker.status()))

    threading.Thread(target=report, daemon=True).start()
    stream = driver.makefile("rb")
    while header := stream.read(_LENGTH.size):
        message = stream.read(*_LENGTH.unpack(header))
        worker.begin()
        busy.set()
        try:
            result = worker.run(pickle.loads(message))
        except Exception as error:
            result = StepError(brief(error))
        with sending:
            busy.clear()
            driver.sendall(framed(result))
