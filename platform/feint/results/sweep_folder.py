"""The folder that a sweep writes."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

import pandas as pd

from feint.results.attempts import file_name
from feint.results.folder import FORMAT, Folder, RunFolder
from feint.results.render.blocks import Block, Section
from feint.results.render.html import report_html
from feint.results.render.sections import sections_of
from feint.results.render.style import saved
from feint.results.render.sweep import trial_charts, trial_table
from feint.results.tables import csv_text
from feint.results.trials import metric_of_trials, trials_frame
from feint.tuning.trial import Trial
from feint.usercode.identity.footprint import Footprint

TRIALS = "trials.json"
BEST = "best"


class Winner(TypedDict):
    trial: int
    yaml: str
    """Its settings, which a suite can include."""
    test_return: float | None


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
        for name, chart in trial_charts(frame, self.keys(), metric_of_trials(self.trials())).items():
            self._write(f"plots/return-by-{file_name(name)[-150:]}.svg", saved(chart.draw()).decode())
        return frame

    def page(self) -> str:
        """The trials, and then the winner's report."""
        trials = self.trials()
        keys = self.keys()
        charts = trial_charts(trials_frame(trials, keys), keys, metric_of_trials(trials))
        blocks: list[Block] = [trial_table(trials, keys), *charts.values()]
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
