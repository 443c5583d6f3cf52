"""`trials.csv`, and the folder that a sweep writes."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from feint.base.attempts import file_name
from feint.metrics.intervals import mean_interval
from feint.reporting.folder import FORMAT, Folder, RunFolder
from feint.reporting.statistics import repeats_interval
from feint.reporting.tables import csv_text
from feint.reporting.trial_plots import cost_plot, setting_plot
from feint.tuning.space import shown
from feint.tuning.trial import Trial

TRIALS, BEST = "trials.json", "best"
METRICS = ["rank", "selection_return", "ci_low", "ci_high", "repeats", "episodes", "attack_ms", "checks", "last_check"]
METRICS += ["success_rate", "energy"]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The strongest attack first, and of two that tie the fainter, then the earlier. A stopped trial has no rank."""
    done = (trial for trial in trials if trial.status == "ok")
    return sorted(done, key=lambda trial: (trial.score, trial.energy or 0, trial.number))


def summary(trial: Trial) -> dict[str, Any]:
    row: dict[str, Any] = {"checks": len(trial.checks), "last_check": trial.checks[-1] if trial.checks else math.nan}
    if trial.status != "ok":
        return row
    means = [fmean(returns) for returns in trial.returns]
    low, high = repeats_interval(means) if len(means) > 1 else mean_interval(trial.returns[0], trial.distinct_episodes)
    return row | {
        "selection_return": trial.mean_return,
        "ci_low": low,
        "ci_high": high,
        "repeats": len(means),
        "episodes": sum(map(len, trial.returns)),
        "attack_ms": trial.attack_ms,
        **({} if trial.success_rate is None else {"success_rate": trial.success_rate, "energy": trial.energy}),
        "repeat_returns": json.dumps(means),
    }


def trials_table(trials: Sequence[Trial], keys: Sequence[str]) -> pd.DataFrame:
    ranks = {trial.number: place for place, trial in enumerate(ranked(trials), 1)}
    rows = [
        {"trial": trial.number, "status": trial.status, "rank": ranks.get(trial.number), "reason": trial.reason}
        | {key: value if type(value) in (int, float) else shown(value) for key, value in trial.point.items()}
        | summary(trial)
        for trial in trials
    ]
    table = pd.DataFrame(rows, columns=["trial", *keys, "status", *METRICS, "repeat_returns", "test_return", "reason"])
    return table.astype(dict.fromkeys(("rank", "repeats", "episodes"), "Int64") | {"test_return": float})


class SweepFolder(Folder):
    kind = "sweep"
    owned = (TRIALS, "trials.csv", "best.yaml", BEST, "plots", "manifest.json", "mlflow.db")

    @property
    def best(self) -> RunFolder:
        """The winner's run on test seeds."""
        return RunFolder(self.path / BEST)

    def save(
        self, fingerprint: str, keys: Sequence[str], trials: Sequence[Trial], winner: dict[str, Any] | None = None
    ) -> None:
        """`winner` has its `trial`, its `yaml` and its `test_return`."""
        saved = {
            "fingerprint": fingerprint,
            "keys": keys,
            "trials": [asdict(trial) for trial in trials],
            "winner": winner,
        }
        self._write(TRIALS, json.dumps({"format": FORMAT, **saved}))

    def trials(self, fingerprint: str | None = None) -> list[Trial]:
        """With a `fingerprint`, only if they are that sweep's."""
        if fingerprint and not (self.path / TRIALS).exists():
            return []
        saved = self._read(TRIALS)
        return [Trial(**trial) for trial in saved["trials"] if fingerprint in (None, saved["fingerprint"])]

    def keys(self) -> list[str]:
        return self._read(TRIALS)["keys"]

    def render(self) -> pd.DataFrame:
        """Write the table, the plots and the winner's YAML from the saved trials."""
        keys, winner = self.keys(), self._read(TRIALS)["winner"]
        table = trials_table(self.trials(), keys)
        (self.path / "best.yaml").unlink(missing_ok=True)
        if winner:
            table.loc[table["trial"] == winner["trial"], "test_return"] = winner["test_return"]
            self._write("best.yaml", winner["yaml"])
        self._write("trials.csv", csv_text(table))
        (self.path / "plots").mkdir(exist_ok=True)
        for stale in self.plots():
            stale.unlink()
        if len(scored := table[table["status"] == "ok"]):
            plots = {f"return-by-{file_name(key)[-150:]}": setting_plot(scored, key) for key in keys}
            for name, svg in (plots | {"return-by-cost": cost_plot(scored, keys)}).items():
                self._write(f"plots/{name}.svg", svg.decode())
        return table

    def plots(self) -> list[Path]:
        return sorted(self.path.glob("plots/return-by-*.svg"))


def folder_at(path: Path) -> RunFolder | SweepFolder:
    return SweepFolder(path) if Folder(path).manifest().get("kind") == SweepFolder.kind else RunFolder(path)
