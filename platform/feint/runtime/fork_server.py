"""A process that has imported torch and feint and done nothing else. Workers are forked from it in milliseconds.

They are as clean as Ray's: no thread, GPU, open simulator or code of the user's comes to them from the driver.
"""

import ctypes
import gc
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
from typing import BinaryIO
from unittest.mock import patch

import cloudpickle

from feint.base import children
from feint.base.children import Child
from feint.base.errors import StepError, brief
from feint.runtime.connection import MMAP_THRESHOLD, TRIM_THRESHOLD
from feint.runtime.store import Store
from feint.runtime.worker import Worker
from feint.suite.steps.base import Step, Stored
from feint.suite.steps.train import Train

LENGTH = struct.Struct("!Q")
"""It precedes each message between the driver and a worker."""
STATUS_SECONDS = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_forked_early: list[Child] = []


@contextmanager
def forked_early() -> Iterator[None]:
    """For a command that has only imported so far. Its server is a copy of it, and so need not import again."""
    _forked_early.append(child := Child.forked())
    try:
        yield
    finally:
        _forked_early.clear()
        child.close()


class ForkServer:
    def __init__(self) -> None:
        self._child = _forked_early.pop() if _forked_early else Child.spawned()

    def start_worker(self, store: Store, threads: int) -> tuple[int, socket.socket]:
        """Its process id, and a socket that takes steps, and gives statuses and then each step's result."""
        environment = {"OMP_NUM_THREADS": str(threads), **os.environ, "RAY_ENABLE_AUTO_CONNECT": "0"}
        ours, theirs = socket.socketpair()
        with theirs:
            self._child.send(_fork_worker, pickle.dumps(store), environment, os.getcwd(), sys.path)  # noqa: PTH109
            send_handle(self._child.connection, theirs.fileno(), 0)
            return self._child.receive(), ours

    def end_worker(self, pid: int) -> None:
        with suppress(EOFError, OSError):
            self._child.call(_end_worker, pid)

    def close(self) -> None:
        self._child.close()


def framed(message: object) -> bytes:
    content = cloudpickle.dumps(message)
    return LENGTH.pack(len(content)) + content


def _fork_worker(store: bytes, environment: dict[str, str], folder: str, import_path: list[str]) -> int:
    """The store stays pickled until then, since one on S3 starts threads."""
    descriptor = recv_handle(children.parent)

    def main() -> None:
        children.on_parents_death(signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(environment)
        os.chdir(folder)
        gc.set_threshold(100_000)
        _keep_freed_memory()
        _work(Worker(pickle.loads(store), import_path=import_path, logs=False), socket.socket(fileno=descriptor))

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
    turn, busy = threading.Lock(), threading.Event()

    def report() -> None:
        while busy.wait():
            time.sleep(STATUS_SECONDS)
            with turn:
                if busy.is_set():
                    driver.sendall(framed(worker.status()))

    threading.Thread(target=report, daemon=True).start()
    for message in _messages(driver.makefile("rb")):
        worker.begin()
        busy.set()
        result = _result(worker, message)
        with turn:
            busy.clear()
            driver.sendall(framed(result))


def _messages(stream: BinaryIO) -> Iterator[bytes]:
    while header := stream.read(LENGTH.size):
        yield stream.read(*LENGTH.unpack(header))


def _result(worker: Worker, message: bytes) -> Stored | StepError:
    try:
        step: Step = pickle.loads(message)
    except Exception as error:
        return StepError(brief(error))
    if isinstance(step, Train) and step.training.library == "ray":
        # RLlib puts its config in Ray's object store for remote runners. With none, that is all it needs Ray for.
        with patch("ray.put", lambda value: value):
            return worker.run(step)
    return worker.run(step)
