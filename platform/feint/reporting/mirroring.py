"""MLflow as a mirror of a run: a parent for the suite, a child for each cell, and a run for each fit's curves.

A sweep is a parent too, with a child for each trial. The run's folder stays the truth.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from feint.base.digests import digest_files
from feint.reporting.folder import PRODUCTS, Folder, RunFolder
from feint.reporting.formatting import budget, joined, victim_label
from feint.reporting.records import CellRecord
from feint.reporting.results import PARAMETERS, measures
from feint.reporting.tracking import NAME_LIMIT, VIEW, experiment_of, log_curves
from feint.reporting.trials import MEASURES, SweepFolder
from feint.tuning.trial import REPORTED

_Values: TypeAlias = Mapping[str, Any]
_ENDINGS = {"ok": "FINISHED", "not_applicable": "FINISHED", "failed": "FAILED"}
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


def _already_mirrored(client: Any, experiment_id: str, content: str, children: int) -> bool:
    """Whether MLflow has these results whole. What an interrupted mirror or a deletion left of them is deleted."""
    earlier = client.search_runs([experiment_id], f"tags.`feint.results` = '{content}'", max_results=50_000)
    parents = Counter(run.data.tags.get("mlflow.parentRunId") for run in earlier)
    for finished in (run.info.run_id for run in earlier if "feint.whole" in run.data.tags):
        if parents[finished] == children and client.list_artifacts(finished):
            return True
    for interrupted in earlier:
        client.delete_run(interrupted.info.run_id)
    return False


class _Mirror:
    """A parent run with its children, which counts only once it is `finish`ed."""

    def __init__(self, client: Any, experiment_id: str, folder: Folder, content: str) -> None:
        self.client = client
        self.experiment_id = experiment_id
        self._manifest = folder.manifest()
        self._content = content
        self._tags = {"feint.results": content, "mlflow.source.name": "feint"}
        self.parent = client.create_run(experiment_id, run_name=self._manifest["name"], tags=self._tags).info.run_id

    def child(self, name: str, metrics: _Values, parameters: _Values, notes: Mapping[str, str]) -> str:
        """`notes` has at least the `status`."""
        tags = self._tags | {"mlflow.parentRunId": self.parent}
        run = self.client.create_run(self.experiment_id, run_name=name, tags=tags).info.run_id
        _log(self.client, run, metrics, parameters, {key: text for key, text in notes.items() if text})
        self.client.set_terminated(run, _ENDINGS.get(notes["status"], "KILLED"))
        return run

    def finish(self, files: Iterable[Path], view: tuple[list[str], str], metrics: _Values, failed: bool) -> None:
        for file in filter(Path.exists, files):
            self.client.log_artifact(self.parent, str(file))
        self.client.set_experiment_tag(self.experiment_id, _VIEW_TAG, _view(self._content, *view))
        self.client.set_terminated(self.parent, "FAILED" if failed else "FINISHED")
        _log(self.client, self.parent, metrics, self._manifest["versions"], {"feint.whole": "true"})


def mirror(folder: RunFolder | SweepFolder, frame: pd.DataFrame) -> str:
    """Returns the experiment's id. Writes nothing if MLflow holds these very results already."""
    client, experiment_id = experiment_of(folder)
    names = ["trials.csv"] if isinstance(folder, SweepFolder) else ["results.csv", "suite.yaml"]
    content = digest_files(folder.path / name for name in names)
    if not _already_mirrored(client, experiment_id, content, len(frame)):
        made = _Mirror(client, experiment_id, folder, content)
        if isinstance(folder, SweepFolder):
            _mirror_sweep(made, folder, frame)
        else:
            _mirror_run(made, folder, frame)
    return experiment_id


def _mirror_sweep(made: _Mirror, folder: SweepFolder, trials: pd.DataFrame) -> None:
    from mlflow.entities import Metric

    keys = folder.keys()
    now = int(time.time() * 1000)
    for trial, row in zip(folder.trials(), trials.to_dict("records"), strict=True):
        parameters = {re.sub(r"[^\w. -]", "_", key)[-250:]: row[key] for key in keys}
        measured = {key: row[key] for key in (*MEASURES, "test_return")}
        run = made.child(
            f"trial {trial.number}", measured, parameters, {"status": trial.status, "reason": trial.reason}
        )
        made.client.log_batch(run, [Metric(REPORTED, value, now, check) for check, value in enumerate(trial.checks, 1)])
    columns = [f"params.`{key}`" for key in keys] + [f"metrics.`{x}`" for x in (*MEASURES[:4], "test_return")]
    files = (folder.path / "trials.csv", folder.path / "best.yaml", *folder.plots())
    metrics = {"trials": len(trials), "test_return": trials["test_return"].min()}
    made.finish(files, (columns, "metrics.`rank`"), metrics, (trials["status"] == "failed").any())


def _mirror_run(made: _Mirror, folder: RunFolder, results: pd.DataFrame) -> None:
    rows = folder.rows()
    fits = {key: fit for row in rows for key, fit in row.training.items() if fit.get("curves")}
    for key, fit in fits.items():
        made.client.set_terminated(log_curves(made.client, made.experiment_id, key, fit["label"], fit["curves"]))
    for row in reversed(rows):
        parameters = {key: getattr(row, key) for key in (*PARAMETERS, "group")}
        parameters["settings"] = json.dumps(row.settings, sort_keys=True)
        notes = {"status": row.status, "reason": row.reason, "warning": row.warning}
        made.child(_run_name(row), measures(row), parameters, notes)
    made.client.log_table(made.parent, results.drop(columns="settings"), "results.json")
    columns = [f"metrics.`{name}`" for name in ("mean_return", "ci_low", "ci_high", "clean_return")]
    failed = int((results["status"] == "failed").sum())
    files = (folder.path / name for name in (*PRODUCTS, "detections.csv"))
    made.finish(files, (columns, "params.`victim`"), {"cells": len(results), "failed_cells": failed}, failed > 0)


def _view(content: str, columns: list[str], order: str) -> str:
    """A saved view of the newest results. MLflow's default one shows no metric, and folds cells away unless sorted."""
    state = {
        "searchFilter": f"tags.`feint.results` = '{content}'",
        "selectedColumns": columns,
        "orderByKey": order,
        "orderByAsc": True,
    }
    return json.dumps(state)


def _run_name(cell: CellRecord) -> str:
    threat = "" if cell.is_clean else f"{cell.norm} {budget(cell)}"
    access = "" if cell.access == "white_box" else cell.access
    target = f" to {cell.target[:20]}" if cell.target else ""
    return joined(victim_label(cell)[:80], cell.label[: NAME_LIMIT - len(target)], threat, access) + target


def _log(client: Any, run: str, metrics: _Values, parameters: _Values, tags: Mapping[str, str]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    client.log_batch(
        run,
        [Metric(key, float(f"{value:.10g}"), now, 0) for key, value in metrics.items() if pd.notna(value)],
        [Param(key, str(value)) for key, value in parameters.items() if pd.notna(value) and value != ""],
        [RunTag(key, value) for key, value in tags.items()],
    )
