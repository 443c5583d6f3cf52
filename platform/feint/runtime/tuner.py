"""Ray Tune chooses the points and stops the weak trials. Their drivers run here, on the shared pool."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray import tune

from feint.base.digests import digest
from feint.base.errors import StepError, brief
from feint.base.temporary import temporary_folder
from feint.runtime.relay import NO_SCORE, SCORE, Mailbox, Relay
from feint.suite.steps.base import Curves, Executor
from feint.tuning.space import MAX_TRIALS, Dimension, Point, Range, WholeRange
from feint.tuning.study import Study
from feint.tuning.trial import Trial, TrialDriver

_CHECK = "check"
_POLL_SECONDS = 0.2
_ON_THE_HEAD = {"node:__internal_head__": 0.0001}
"""Only the head has this resource. Any other node may be taken back or let go, and a lost relay ends the sweep."""


def _domain(dimension: Dimension, grid: bool) -> Any:
    """Listed values go to Tune as their indices, since they may be lists or mappings themselves."""
    if not isinstance(dimension, Range):
        return (tune.grid_search if grid else tune.choice)(list(range(len(dimension))))
    if isinstance(dimension, WholeRange):
        return (tune.lograndint if dimension.log else tune.randint)(int(dimension.low), int(dimension.high) + 1)
    return (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)


class Search:
    """`earlier` are the trials of this very sweep before a kill. Those that ended keep their place and their fate."""

    def __init__(
        self, study: Study, executor: Executor, earlier: Sequence[Trial], changed: Callable[[Trial], None]
    ) -> None:
        self._study, self._executor, self._changed = study, executor, changed
        self._trials = {digest(trial.point): trial for trial in earlier}
        self._earlier, self._seen = list(earlier), set[int]()
        self._drivers: dict[str, tuple[Trial, TrialDriver, asyncio.Task[None]]] = {}
        self.cancelled = False

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def watch(self, key: str, label: str, curves: Curves) -> None:
        for _, driver, _ in self._drivers.values():
            driver.watch(key, curves)

    async def run(self, concurrency: int) -> None:
        self.loop = asyncio.get_running_loop()
        mailbox = ray.remote(Mailbox).options(num_cpus=0, resources=_ON_THE_HEAD, max_concurrency=2 * MAX_TRIALS)
        self._mailbox = mailbox.remote()
        tuning = asyncio.ensure_future(asyncio.to_thread(self._tune, concurrency))
        try:
            async with asyncio.TaskGroup() as self._group:
                await asyncio.shield(tuning)
        finally:
            self.cancelled = True
            self._mailbox.close.remote()
            await asyncio.wait([tuning])
            ray.kill(self._mailbox)

    def _tune(self, concurrency: int) -> None:
        sweep = self._study.sweep
        os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
        os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")
        os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")
        os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", str(concurrency))
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        scheduler = sweep.asha and tune.schedulers.ASHAScheduler(
            time_attr=_CHECK,
            max_t=self._study.checks - 1,
            grace_period=sweep.asha.grace,
            reduction_factor=sweep.asha.reduction,
            stop_last_trials=False,
        )
        relay = tune.with_resources(
            tune.with_parameters(Relay, mailbox=self._mailbox), tune.PlacementGroupFactory([_ON_THE_HEAD])
        )
        space = {
            f"x{i}": _domain(values, sweep.search == "grid") for i, values in enumerate(self._study.dimensions.values())
        }
        settings = tune.TuneConfig(
            metric=SCORE,
            mode="min",
            search_alg=self._searcher(concurrency),
            scheduler=scheduler,
            num_samples=sweep.trials or 1,
            reuse_actors=True,
        )
        # Tune's own files are not needed: a sweep resumes from its trials and the store.
        with temporary_folder() as scratch:
            kept = tune.RunConfig(
                storage_path=str(scratch),
                verbose=0,
                callbacks=[_Hooks(self)],
                stop=_Hooks(self),
                failure_config=tune.FailureConfig(fail_fast=True),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            )
            results = tune.Tuner(relay, param_space=space, tune_config=settings, run_config=kept).fit()
        if results.errors and not self.cancelled:
            raise StepError(f"Tune lost a trial's actor ({brief(results.errors[0])}); run the sweep again to resume")

    def _searcher(self, concurrency: int) -> Any:
        sweep = self._study.sweep
        if sweep.search != "optuna":
            return tune.search.BasicVariantGenerator(max_concurrent=concurrency, random_state=sweep.search_seed)
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # With its first seed it would draw the earlier points once more.
        again = [self._config(trial.point) for trial in self._earlier]
        searcher = OptunaSearch(points_to_evaluate=again, seed=sweep.search_seed + len(again))
        return tune.search.ConcurrencyLimiter(searcher, concurrency)

    def _point(self, config: dict[str, Any]) -> Point:
        """A drawn number keeps four digits, so that a user can type it."""
        point: Point = {}
        for index, (key, values) in enumerate(self._study.dimensions.items()):
            drawn = config[f"x{index}"]
            if not isinstance(values, Range):
                point[key] = values[int(drawn)]
            elif isinstance(values, WholeRange):
                point[key] = int(drawn)
            else:
                point[key] = min(max(float(f"{drawn:.4g}"), values.low), values.high)
        return point

    def _config(self, point: Point) -> dict[str, Any]:
        dimensions = enumerate(self._study.dimensions.items())
        return {
            f"x{i}": point[key] if isinstance(values, Range) else values.index(point[key])
            for i, (key, values) in dimensions
        }

    def drawn(self, config: dict[str, Any]) -> Trial:
        """A point that is drawn twice is one trial."""
        point = self._point(config)
        return self._trials.setdefault(digest(point), Trial(len(self._trials) + 1, point))

    def started(self, trial_id: str, config: dict[str, Any]) -> None:
        if self.cancelled:
            return
        trial = self.drawn(config)
        if trial.number not in self._seen and trial.status != "stopped":
            settled = trial.status == "ok"
            vars(trial).update(vars(Trial(trial.number, trial.point)))
            driver = TrialDriver(self._study, trial, self._executor)
            task = self._group.create_task(self._drive(trial, driver))
            if not settled:
                self._drivers[trial_id] = trial, driver, task
        self._seen.add(trial.number)
        self._changed(trial)
        self._group.create_task(self._feed(trial_id, trial))

    async def _drive(self, trial: Trial, driver: TrialDriver) -> None:
        await driver.drive()
        self._changed(trial)

    def ended(self, trial_id: str) -> None:
        if trial_id in self._drivers:
            trial, _, task = self._drivers.pop(trial_id)
            if trial.status == "running" and not self.cancelled:
                task.cancel()
                trial.status, trial.reason = "stopped", f"ASHA stopped it after check {len(trial.checks)}"
                self._changed(trial)

    async def _feed(self, trial_id: str, trial: Trial) -> None:
        sent = 0
        while True:
            for score in trial.checks[sent:]:
                sent += 1
                self._mailbox.put.remote(trial_id, {SCORE: score, _CHECK: sent})
            if trial.status != "running":
                break
            await asyncio.sleep(_POLL_SECONDS)
        self._mailbox.put.remote(trial_id, NO_SCORE | ({SCORE: trial.score} if trial.status == "ok" else {}))


class _Hooks(tune.Callback, tune.Stopper):
    """Tune calls these on its own thread. It also pickles them, and a copy has no search."""

    def __init__(self, search: Search | None = None) -> None:
        self._search: Any = search
        self._drawn = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hooks, ()

    def __deepcopy__(self, memo: Any) -> "_Hooks":
        return self

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # Trials are numbered as they were drawn, since they start in any order.
        for drawn in trials[self._drawn :]:
            self._search.loop.call_soon_threadsafe(self._search.drawn, drawn.config)
        self._drawn = len(trials)
        self._search.loop.call_soon_threadsafe(self._search.started, trial.trial_id, trial.config)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._search.loop.call_soon_threadsafe(self._search.ended, trial.trial_id)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self._search.cancelled)
