"""Runs steps one at a time on the thread that called feint, without Ray, where a debugger and Ctrl-C reach them."""

import asyncio
import bdb
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

import torch

from feint.base.errors import InputError, StepError
from feint.runtime.capacity import Demand
from feint.runtime.connection import connected
from feint.runtime.step_queue import StepQueue
from feint.runtime.store import Store
from feint.runtime.worker import Status, Worker
from feint.runtime.workers import StatusListener, Workers, polling, trains_with_rllib
from feint.simulators.custom import PrivateGenerators
from feint.suite.grid.inputs import Inputs
from feint.suite.schema.keys import Suite
from feint.suite.steps.base import Step, Stored

_POLL_SECONDS = 0.25


class InProcess(Workers):
    """Drivers run on another thread, and hand their steps to `serve`."""

    size = 1

    def __init__(self, store: Store, suite: Suite, inputs: Inputs) -> None:
        self._suite = suite
        self._gpu_helps = inputs.runs_on_any_device and torch.cuda.is_available()
        self._workers = {device: Worker(store, device, logs=False) for device in ("cpu", suite.device)}
        self._handed: SimpleQueue[tuple[Worker, Step, Future[Stored | StepError]] | None] = SimpleQueue()
        self._queue = StepQueue(self.size)
        self._closing = ExitStack()

    def start(self, planned: Iterable[Step] = ()) -> None:
        if self._suite.device == "cuda" and not torch.cuda.is_available():
            raise InputError("`device: cuda`, and torch finds no GPU here; see `feint doctor`, or leave it out")
        self._with_ray = any(map(trains_with_rllib, planned))

    def describe(self) -> str:
        if self._with_ray:
            return "Running in this process. RLlib cannot train without Ray, so Ray starts for it."
        return "Running in this process, without Ray."

    async def attempt(self, step: Step, on_status: StatusListener) -> Stored | StepError:
        async def report() -> None:
            on_status(worker.status())

        wants_gpu = Demand.of(step, self._suite, self._gpu_helps).gpus > 0
        worker = self._workers[self._suite.device if wants_gpu else "cpu"]
        async with self._queue.slot(step):
            if trains_with_rllib(step):
                self._closing.enter_context(connected(None, step.cpus, {}))
            on_status(Status())
            done: Future[Stored | StepError] = Future()
            # The calling thread cannot be ended, so the step goes on even if this attempt is cancelled.
            done.set_running_or_notify_cancel()
            self._handed.put((worker, step, done))
            return await polling(asyncio.wrap_future(done), report, _POLL_SECONDS)

    def serve(self, driver: Future[Any]) -> None:
        """Compute what is handed over, until the driver ends."""
        driver.add_done_callback(lambda _: self._handed.put(None))
        while handed := self._handed.get():
            worker, step, done = handed
            with as_in_a_new_process():
                result = worker.run(step)
            if isinstance(result, StepError) and result.__cause__:
                _offer_to_debugger(result.__cause__)
            done.set_result(result)

    def close(self) -> None:
        self._closing.close()


@contextmanager
def as_in_a_new_process() -> Iterator[None]:
    """The caller's settings of torch do not reach a step, and the caller gets them back with their random state."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with PrivateGenerators(0), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


def _offer_to_debugger(error: BaseException) -> None:
    """`%debug` and `pdb.pm()` then open where the step failed. To quit a debugger ends the run, not only the step."""
    if isinstance(error, bdb.BdbQuit):
        raise KeyboardInterrupt from error
    vars(sys).update(last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__)
