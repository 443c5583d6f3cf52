"""`feint plan`: what a suite will probably cost, from what its store has measured and from short samples."""

import time
from contextlib import suppress

from feint.commands.run import Job
from feint.rollout.stepper import Transition
from feint.runtime.forecast import Forecast, work_of
from feint.runtime.pool import DryRun
from feint.runtime.worker import Worker
from feint.suite.steps.evaluate import Evaluate

_SAMPLE_SECONDS, _ALL_SAMPLES_SECONDS = 0.3, 4


class _Enough(Exception):
    pass


class _Stopwatch:
    """It starts after the first step, which also loads and traces."""

    def __init__(self) -> None:
        self._start: float | None = None
        self.lengths: list[int] = []
        self.seconds = 0.0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        running = len(transition.episodes)
        if self._start is None:
            self._start = time.monotonic()
            self.lengths = [0] * running
            return
        self.lengths[:running] = [length + 1 for length in self.lengths[:running]]
        self.seconds = time.monotonic() - self._start
        if self.seconds > _SAMPLE_SECONDS:
            raise _Enough


def forecast_of(job: Job, plan: DryRun) -> Forecast:
    """It stores nothing."""
    forecast = Forecast(plan.missing.values(), plan.results)
    timed = {(step.group, step.affinity) for step, stored in plan.results if stored.seconds is not None}
    worker = Worker(job.store, logs=False)
    deadline = time.monotonic() + _ALL_SAMPLES_SECONDS
    for step in plan.missing.values():
        if type(step) is Evaluate and _is_ready(step) and (step.group, step.affinity) not in timed:
            timed.add((step.group, step.affinity))
            _sample(step, worker, forecast)
        if time.monotonic() > deadline:
            break
    return forecast


def _is_ready(step: Evaluate) -> bool:
    """Whether its policies are trained, and its attack is fitted."""
    trained = all(ref.bare.source for ref in (step.victim, *step.substitutes))
    return trained and (step.fitted is None or bool(step.fitted.path))


def _sample(step: Evaluate, worker: Worker, forecast: Forecast) -> None:
    """A step that fails is for the run to report."""
    stopwatch = _Stopwatch()
    overhead = step.seconds([0])
    with suppress(Exception), worker.prepared(step):
        try:
            step.run(worker, stopwatch)
        except _Enough:
            forecast.measured(step, stopwatch.seconds * work_of(step) / (step.seconds(stopwatch.lengths) - overhead))
        else:
            forecast.measured(step, overhead + stopwatch.seconds)
