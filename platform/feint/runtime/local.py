"""Runs steps in worker processes on this machine, without Ray, whose start takes longer than a small audit."""

import asyncio
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from feint.base.cpus import local_cpus
from feint.base.errors import StepError, brief
from feint.base.temporary import is_running, remove_abandoned
from feint.runtime import children
from feint.runtime.capacity import Demand
from feint.runtime.fork_server import ForkServer, framed, receive
from feint.runtime.step_queue import StepQueue
from feint.runtime.store import Store
from feint.runtime.worker import Status
from feint.runtime.workers import DIED, StatusListener, WorkerLost, Workers, polling, take_idle, trains_with_rllib
from feint.suite.grid.inputs import Inputs
from feint.suite.schema.keys import Suite
from feint.suite.steps.base import Step, Stored

_POLL_SECONDS = 1


def needs_ray(suite: Suite, inputs: Inputs, planned: Iterable[Step]) -> bool:
    """Whether these steps need more than CPUs, or the caller has started Ray, or there can be no fork server."""
    if not children.SUPPORTED or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return True
    steps = list(planned)
    gpu_helps = inputs.runs_on_any_device and any(step.on_pixels for step in steps) and torch.cuda.is_available()
    return any(trains_with_rllib(step) or Demand.of(step, suite, gpu_helps) != Demand(step.threads) for step in steps)


@dataclass(eq=False)
class _Process:
    pid: int
    connection: socket.socket
    affinity: object = None

    async def run(self, message: bytes, on_status: StatusListener) -> Stored | StepError:
        try:
            await asyncio.get_running_loop().sock_sendall(self.connection, message)
            while isinstance(answer := await receive(self.connection), Status):
                on_status(answer)
        except (EOFError, ConnectionError):
            raise WorkerLost(DIED) from None
        return answer

    async def check_alive(self) -> None:
        """A process that a simulator forked may hold the dead worker's socket open."""
        if not is_running(self.pid):
            raise WorkerLost(DIED)


class LocalWorkers(Workers):
    """A worker is forked when a step finds none idle."""

    def __init__(self, store: Store, suite: Suite, workers: int | None) -> None:
        self._store, self._threads = store, suite.threads
        self.timeout = suite.timeout
        self._queue = StepQueue(workers or max(local_cpus() // suite.threads, 1))
        self._server = ForkServer()
        self._idle: list[_Process] = []

    @property
    def size(self) -> int:
        return self._queue.size

    def describe(self) -> str:
        return f"Running on this machine, {self.size} at a time."

    async def attempt(self, step: Step, on_status: StatusListener) -> Stored | StepError:
        async with self._queue.slot(step):
            try:
                message = framed(step)
            except Exception as error:
                return StepError(f"it cannot be sent to a worker ({brief(error)}); give workers=0")
            process = take_idle(self._idle, step.affinity) if self._idle else self._fork()
            try:
                on_status(Status())
                result = await polling(process.run(message, on_status), process.check_alive, _POLL_SECONDS)
            except BaseException:
                self._discard(process)
                raise
            process.affinity = step.affinity
            self._idle.append(process)
            return result

    def _fork(self) -> _Process:
        try:
            return _Process(*self._server.start_worker(self._store, self._threads))
        except (EOFError, OSError) as error:
            raise WorkerLost(f"no worker could be started ({brief(error)}); --workers 0 needs none") from error

    def _discard(self, process: _Process) -> None:
        process.connection.close()
        self._server.end_worker(process.pid)

    def close(self) -> None:
        while self._idle:
            self._discard(self._idle.pop())
        self._server.release()
        remove_abandoned()
