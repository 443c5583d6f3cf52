"""`trials.csv`, and the folder that a sweep writes."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from feint.base.attempts import file_name
from feint.metrics import RETURN, Metric
from feint.metrics.intervals import mean_interval
from feint.results.folder import FORMAT, Folder, RunFolder
from feint.results.formatting import interval, joined, number, success
from feint.results.render.blocks import Block, Entry, Section, Table
from feint.results.render.html import report_html
from feint.results.render.sections import sections_of
from feint.results.render.style import saved
from feint.results.render.trial_plots import trial_charts
from feint.results.statistics import Estimate, repeats_interval
from feint.results.tables import csv_text
from feint.tuning.space import shown
from feint.tuning.trial import Trial
from feint.usercode.identity.footprint import Footprint

TRIALS = "trials.json"
BEST = "best"
_DIFFERENCE = ("difference", "difference_low", "difference_high")
MEASURES = [
    *("rank", "selection_return", "ci_low", "ci_high", "repeats", "episodes", "attack_ms", "checks", "last_check"),
    *("success_rate", "energy", *_DIFFERENCE),
]
_TRIALS_SHOWN = 30


class Winner(TypedDict):
    trial: int
    yaml: str
    """Its settings, which a suite can include."""
    test_return: float | None


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The strongest first, and of two that tie the fainter, then the earlier. A stopped trial has no rank."""
    done = (trial for trial in trials if trial.status == "ok")
    return sorted(done, key=lambda trial: (trial.score, trial.energy or 0, trial.number))


def _metric_of(trials: Sequence[Trial]) -> Metric:
    return next((trial.metric for trial in trials if trial.status == "ok"), RETURN)


def _interval_of(trial: Trial) -> tuple[float, float]:
    if len(trial.repeat_means) > 1:
        return repeats_interval(trial.repeat_means)
    return trial.metric.interval(trial.returns[0], trial.distinct_episodes)


def difference(trial: Trial, other: Trial) -> Estimate:
    """The first's mean minus the other's. They met the same seeds, so the interval is of paired differences."""
    gaps = np.subtract(trial.returns, other.returns)
    if len(gaps) > 1:
        return Estimate(float(gaps.mean()), *repeats_interval(gaps.mean(1).tolist()))
    distinct = max(trial.distinct_episodes, other.distinct_episodes)
    return Estimate(float(gaps.mean()), *mean_interval(gaps[0].tolist(), distinct))


def _differences(trials: Sequence[Trial]) -> dict[int, Estimate]:
    """From the winner, for each other trial that is ranked by its metric."""
    order = [trial for trial in ranked(trials) if trial.success_rate is None]
    return {trial.number: difference(trial, order[0]) for trial in order[1:]}


def _measures(trial: Trial) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "checks": len(trial.checks),
        "last_check": trial.checks[-1] if trial.checks else math.nan,
    }
    if trial.status != "ok":
        return columns
    if trial.success_rate is not None:
        columns |= {"success_rate": trial.success_rate, "energy": trial.energy}
    low, high = _interval_of(trial)
    return columns | {
        "selection_return": trial.mean,
        "ci_low": low,
        "ci_high": high,
        "repeats": len(trial.returns),
        "episodes": sum(map(len, trial.returns)),
        "attack_ms": trial.attack_ms,
        "repeat_returns": json.dumps(trial.repeat_means),
    }


def trials_frame(trials: Sequence[Trial], keys: Sequence[str]) -> pd.DataFrame:
    ranks = {trial.number: place for place, trial in enumerate(ranked(trials), 1)}
    differences = _differences(trials)
    rows = [
        {"trial": trial.number, "status": trial.status, "rank": ranks.get(trial.number), "reason": trial.reason}
        | {key: value if type(value) in (int, float) else shown(value) for key, value in trial.point.items()}
        | _measures(trial)
        | dict(zip(_DIFFERENCE, differences.get(trial.number, Estimate()), strict=True))
        for trial in trials
    ]
    frame = pd.DataFrame(rows, columns=["trial", *keys, "status", *MEASURES, "repeat_returns", "test_return", "reason"])
    return frame.astype(dict.fromkeys(("rank", "repeats", "episodes"), "Int64") | {"test_return": float})


def ranking(trials: Sequence[Trial], keys: Sequence[str]) -> Table:
    """The strongest trials, for reading."""
    order = ranked(trials) + [trial for trial in trials if trial.status != "ok"]
    rows = []
    for place, trial in enumerate(order[:_TRIALS_SHOWN], 1):
        setting = [Entry(str(trial.number)), *(Entry(shown(trial.point[key])) for key in keys)]
        if trial.status == "ok":
            hits = "" if trial.success_rate is None else success(trial.success_rate)
            score = Entry(number(trial.mean), joined(interval(*_interval_of(trial)), hits))
            rows.append([Entry(str(place)), *setting, score, Entry(f"{trial.attack_ms:.3g}")])
        else:
            rows.append([Entry(""), *setting, Entry(trial.status), Entry("")])
    header = [
        "rank",
        "trial",
        *(key.removeprefix("attacks.") for key in keys),
        f"selection {_metric_of(trials).name}",
        "ms a step",
    ]
    return Table(f"Trials, the strongest {_tuned(trials)} first", header, rows, _notes(trials), text_columns=())


def _tuned(trials: Sequence[Trial]) -> str:
    return "defence" if any(trial.tunes == "defense" for trial in trials) else "attack"


def _notes(trials: Sequence[Trial]) -> list[str]:
    failures: dict[str, list[str]] = {}
    for trial in trials:
        if trial.status == "failed":
            failures.setdefault(trial.reason, []).append(str(trial.number))
    done = ranked(trials)
    over = "repeats" if any(len(trial.returns) > 1 for trial in done) else "episodes"
    targeted = any(trial.success_rate is not None for trial in done)
    metric = _metric_of(trials)
    stronger = "More success" if targeted else f"A {metric.worse_word} {metric.name}"
    meaning = "a stronger attack" if _tuned(trials) == "attack" else "a weaker defence"
    gaps = _differences(trials)
    ties = [str(trial) for trial, gap in gaps.items() if not (gap.low > 0 or gap.high < 0)][:_TRIALS_SHOWN]
    return [
        *(f"trial {', '.join(numbers)} failed: {reason}" for reason, numbers in failures.items()),
        f"{len(trials)} trials [95% interval over {over}]. {stronger} is {meaning}.",
        *([f"Seed by seed, these trials cannot be told from the winner: {', '.join(ties)}."] if ties else []),
    ]


class SweepFolder(Folder):
    kind = "sweep"
    owned = (TRIALS, "trials.csv", "best.yaml", BEST, "plots", "manifest.json", "mlflow.db")

    @property
    def best(self) -> RunFolder:
        """The winner's run on test seeds."""
        return RunFolder(self.path / BEST)

    def save(
        self,
        fingerprint: str,
        keys: Sequence[str],
        trials: Sequence[Trial],
        winner: Winner | None = None,
        footprint: Footprint | None = None,
    ) -> None:
        content = {
            "format": FORMAT,
            "fingerprint": fingerprint,
            "keys": keys,
            "trials": [asdict(trial) for trial in trials],
            "winner": winner,
            "footprint": footprint,
        }
        self._write(TRIALS, json.dumps(content))

    def trials(self, fingerprint: str | None = None) -> list[Trial]:
        """With a `fingerprint`, only if they are that sweep's."""
        if fingerprint and not (self.path / TRIALS).exists():
            return []
        content = self._read(TRIALS)
        return [Trial(**trial) for trial in content["trials"] if fingerprint in (None, content["fingerprint"])]

    def footprint(self) -> Footprint:
        """Of the steps of its trials."""
        written = self._read(TRIALS).get("footprint") if (self.path / TRIALS).exists() else None
        return Footprint.from_json(written) if written else Footprint((), {})

    def keys(self) -> list[str]:
        return self._read(TRIALS)["keys"]

    def winner(self) -> Winner | None:
        return self._read(TRIALS)["winner"]

    def has_best(self) -> bool:
        return self.winner() is not None and self.best.path.is_dir()

    def render(self) -> pd.DataFrame:
        """Write `trials.csv`, the plots and the winner's YAML from the saved trials."""
        frame = trials_frame(self.trials(), self.keys())
        (self.path / "best.yaml").unlink(missing_ok=True)
        if winner := self.winner():
            frame.loc[frame["trial"] == winner["trial"], "test_return"] = winner["test_return"]
            self._write("best.yaml", winner["yaml"])
        self._write("trials.csv", csv_text(frame))
        (self.path / "plots").mkdir(exist_ok=True)
        for stale in self.plots():
            stale.unlink()
        for name, chart in trial_charts(frame, self.keys(), _metric_of(self.trials())).items():
            self._write(f"plots/return-by-{file_name(name)[-150:]}.svg", saved(chart.draw()).decode())
        return frame

    def page(self) -> str:
        """The trials, and then the winner's report."""
        trials = self.trials()
        keys = self.keys()
        charts = trial_charts(trials_frame(trials, keys), keys, _metric_of(trials))
        blocks: list[Block] = [ranking(trials, keys), *charts.values()]
        sections = [Section("Trials on selection seeds", blocks)]
        if not self.has_best():
            return report_html(self.manifest(), sections, notice=self._notice())
        rows = self.best.rows()
        sections += [section._replace(title=f"Winner: {section.title}") for section in sections_of(rows)]
        return report_html(self.manifest(), sections, rows, self.best.suite_text(), self.best.path, self._notice())

    def plots(self) -> list[Path]:
        return sorted(self.path.glob("plots/return-by-*.svg"))


def folder_at(path: Path) -> RunFolder | SweepFolder:
    return SweepFolder(path) if Folder(path).manifest().get("kind") == SweepFolder.kind else RunFolder(path)
