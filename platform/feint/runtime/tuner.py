"""Ray Tune's searchers choose the points, and its scheduler stops the weak trials.

They are asked directly, without a `Tuner`, whose trials would each be an actor. A trial here is only a driver on the
pool that all share. So a step is computed once, and no trial can hold a CPU while it waits for another.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.variant_generator import generate_variants

from feint.base.digests import digest
from feint.suite.steps.base import Curves, Executor
from feint.tuning.space import Dimension, Point, Range, WholeRange
from feint.tuning.study import Study
from feint.tuning.trial import Trial, TrialDriver

_SCORE, _CHECK = "score", "check"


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
        self._settled = {trial.number for trial in earlier if trial.status == "ok"}
        self._drivers: dict[int, TrialDriver] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        grid = study.sweep.search == "grid"
        self._space = {f"x{i}": _domain(values, grid) for i, values in enumerate(study.dimensions.values())}
        self._optuna = self._searcher(earlier) if study.sweep.search == "optuna" else None
        self._asha: Any = study.sweep.asha and tune.schedulers.ASHAScheduler(
            time_attr=_CHECK,
            metric=_SCORE,
            mode="min",
            max_t=study.checks - 1,
            grace_period=study.sweep.asha.grace,
            reduction_factor=study.sweep.asha.reduction,
            stop_last_trials=False,
        )

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def watch(self, key: str, label: str, curves: Curves) -> None:
        for driver in self._drivers.values():
            driver.watch(key, curves)

    async def run(self, concurrency: int) -> None:
        draws = enumerate(self._configs())

        async def one_after_another() -> None:
            for draw, config in draws:
                point = self._point(config)
                # A point that is drawn twice is one trial.
                trial = self._trials.setdefault(digest(point), Trial(len(self._trials) + 1, point))
                if trial.number not in self._tasks:
                    self._tasks[trial.number] = group.create_task(self._drive(trial))
                await asyncio.wait([self._tasks[trial.number]])
                self._changed(trial)
                if self._optuna:
                    self._optuna.on_trial_complete(str(draw), _result(trial), error=trial.status == "failed")

        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(one_after_another())

    async def _drive(self, trial: Trial) -> None:
        if self._asha:
            self._asha.on_trial_add(None, SimpleNamespace(trial_id=trial.number))
        if trial.status == "stopped":
            self._judge(trial, 0)
            return
        vars(trial).update(vars(Trial(trial.number, trial.point)))
        self._changed(trial)
        self._drivers[trial.number] = TrialDriver(self._study, trial, self._executor, self._judge)
        try:
            await self._drivers[trial.number].drive()
        finally:
            del self._drivers[trial.number]

    def _judge(self, trial: Trial, known: int) -> None:
        """ASHA hears of its checks after the first `known`, and may stop it."""
        for check, score in enumerate(trial.checks[known:], known + 1) if self._asha else ():
            result = {_SCORE: score, _CHECK: check}
            verdict = self._asha.on_trial_result(None, SimpleNamespace(trial_id=trial.number), result)
            if verdict == self._asha.STOP and trial.status == "running" and trial.number not in self._settled:
                trial.status, trial.reason = "stopped", f"ASHA stopped it after check {len(trial.checks)}"
                self._tasks[trial.number].cancel()
                return

    def _configs(self) -> Iterator[dict[str, Any]]:
        """Each is drawn when it is asked for, so that Optuna knows of all the trials that have ended."""
        sweep = self._study.sweep
        rng = np.random.default_rng(sweep.search_seed)
        for draw in range(sweep.trials or 1):
            if self._optuna:
                yield self._optuna.suggest(str(draw))
            else:
                yield from (config for _, config in generate_variants(self._space, random_state=rng))

    def _searcher(self, earlier: Sequence[Trial]) -> Any:
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        again = [self._config(trial.point) for trial in earlier]
        # With its first seed it would draw the earlier points once more.
        searcher = OptunaSearch(points_to_evaluate=again, seed=self._study.sweep.search_seed + len(again))
        searcher.set_search_properties(_SCORE, "min", self._space)
        return searcher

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


def _result(trial: Trial) -> dict[str, float] | None:
    """What a searcher learns from a trial that has ended."""
    if trial.status == "failed":
        return None
    return {_SCORE: trial.score if trial.status == "ok" else trial.checks[-1]}
