"""The driver of one trial. It sees selection seeds only."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from feint.base.errors import InputError, StepError
from feint.base.seeds import Split
from feint.suite.drivers.cell import Outcome, SuiteDriver
from feint.suite.drivers.evaluator import per_step
from feint.suite.steps.base import Curves, Executor, Step, Stored, all_of
from feint.tuning.space import Point
from feint.tuning.study import Study

REPORTED = "attacked_return"


@dataclass
class Trial:
    number: int
    point: Point
    status: Literal["running", "ok", "stopped", "failed"] = "running"
    reason: str = ""
    checks: list[float] = field(default_factory=list)
    """The attacked return on fitting seeds during the first repeat's training."""
    returns: list[list[float]] = field(default_factory=list)
    """For each repeat and selection episode, the mean over the cells."""
    distinct_episodes: int = 0
    attack_ms: float | None = None
    success_rate: float | None = None
    """If every cell is to follow a policy: the share of steps at which it did."""
    energy: float | None = None

    @property
    def mean_return(self) -> float:
        return fmean(map(fmean, self.returns))

    @property
    def score(self) -> float:
        """The lowest wins."""
        return self.mean_return if self.success_rate is None else -self.success_rate


class TrialDriver:
    """It is also the executor of its first repeat, and so learns which fits to watch."""

    def __init__(self, study: Study, trial: Trial, executor: Executor) -> None:
        self._study, self._trial, self._executor = study, trial, executor
        self._reported: dict[str, list[float]] = {}
        self._cells = 0

    async def drive(self) -> None:
        """Under ASHA the other repeats wait for the first, so that a trial which is stopped costs only one."""
        trial, sweep = self._trial, self._study.sweep
        try:
            self._cells = len(self._study.cells(trial.point))
            groups = [[0], range(1, sweep.repeats)] if sweep.asha else [range(sweep.repeats)]
            repeats = [outcomes for group in groups for outcomes in await all_of(map(self._repeat, group))]
        except (InputError, StepError) as error:
            trial.status, trial.reason = "failed", str(error)
            return
        episodes = [episode for outcomes in repeats for outcome in outcomes for episode in outcome.episodes]
        for outcomes in repeats:
            by_seed = zip(*(outcome.episodes for outcome in outcomes), strict=True)
            trial.returns.append([fmean(episode["return"] for episode in cells) for cells in by_seed])
        trial.distinct_episodes = len(
            {episode["trajectory"] for outcomes in repeats for episode in outcomes[0].episodes}
        )
        trial.attack_ms = per_step(episodes, "attack_ms")
        if all(outcome.target_episodes for outcome in repeats[0]):
            trial.success_rate = per_step(episodes, "success_rate")
            trial.energy = max(episode.get("energy", 0) for episode in episodes)
        trial.status = "ok"

    async def _repeat(self, repeat: int) -> list[Outcome]:
        study, point = self._study, self._trial.point
        driver = SuiteDriver(study.suite(point, repeat), self._executor if repeat else self, Split.SELECT)
        outcomes = await driver.run(study.cells(point, repeat))
        for outcome in outcomes:
            if outcome.status != "ok":
                raise StepError(outcome.reason)
        return outcomes

    async def run(self, step: Step) -> Stored:
        self._reported.setdefault(step.key, [])
        stored = await self._executor.run(step)
        self.watch(step.key, stored.result.get("curves", []))
        return stored

    def watch(self, key: str, curves: Curves) -> None:
        """A check counts once every cell's fit has made it."""
        if key in self._reported and (values := [point[REPORTED] for point in curves if REPORTED in point]):
            self._reported[key] = values
            fits = [values for values in self._reported.values() if values]
            if len(fits) >= self._cells:
                self._trial.checks = [fmean(check) for check in zip(*fits, strict=False)]
