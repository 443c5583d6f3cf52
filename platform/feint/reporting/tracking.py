"""MLflow as a mirror of a run: a parent for the suite, a child for each cell, and a run for each fit's curves.

A sweep is a parent too, with a child for each trial. The run's folder stays the truth.
"""

import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from feint.digests import digest_files
from feint.errors import InputError
from feint.reporting.folder import PRODUCTS, Folder, RunFolder
from feint.reporting.panels import Row, budget, subject
from feint.reporting.tables import METRICS, PARAMETERS
from feint.reporting.trials import METRICS as TRIAL_METRICS
from feint.reporting.trials import SweepFolder
from feint.suite.steps import Curves
from feint.tuning.trial import REPORTED

LIVE_EVERY_SECONDS = 10
_NAME_LIMIT = 120
"""Of a label in a run's name. MLflow's database holds 250 characters."""
_ENDINGS = {"ok": "FINISHED", "not_applicable": "FINISHED", "failed": "FAILED"}
_VIEW = "feint"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # By default MLflow waits minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_UNUSED_SERVICES = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def quieten() -> None:
    """MLflow reads these when it is imported, which Tune may do too."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def without_secrets(message: str) -> str:
    """MLflow's errors quote the tracking URI, which may hold a password."""
    return re.sub(r"://[^/\s]*@", "://", message)


def _sqlite_uri(file: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file.resolve())).render_as_string()


def _client(folder: Folder) -> tuple[Any, str | None]:
    """A client, and where a new experiment's artifacts go if the server does not decide that."""
    quieten()
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri), None
    database = folder.path / "mlflow.db"
    artifacts = (folder.path / "mlartifacts").resolve()
    if not database.exists():
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        # Made aside, because a database whose creation was interrupted never opens again.
        with tempfile.TemporaryDirectory(dir=folder.path, prefix=".mlflow-") as aside:
            draft = Path(aside) / database.name
            SqlAlchemyStore(_sqlite_uri(draft), artifacts.as_uri()).engine.dispose()
            draft.replace(database)
    return MlflowClient(_sqlite_uri(database)), artifacts.as_uri()


def _experiment(folder: Folder) -> tuple[Any, str]:
    """A client, and the id of the run's experiment."""
    client, artifacts = _client(folder)
    name = folder.manifest()["name"]
    experiment = client.get_experiment_by_name(name)
    # The tag makes MLflow's page open on runs, not on traces.
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client, experiment.experiment_id if experiment else client.create_experiment(name, artifacts, kind)


def _log_curves(client: Any, experiment_id: str, key: str, label: str, curves: Curves) -> str:
    """Add the points that the fit's own MLflow run lacks. Returns that run."""
    from mlflow.entities import Metric

    found = client.search_runs([experiment_id], f"tags.`feint.fit` = '{key}'")
    tags = {"feint.fit": key, "mlflow.source.name": "feint"}
    run = found[0] if found else client.create_run(experiment_id, run_name=label[:_NAME_LIMIT], tags=tags)
    logged, now = run.data.metrics.get("update", 0), int(time.time() * 1000)
    fresh = (point for point in curves if point["update"] > logged)
    metrics = [Metric(name, value, now, int(point["update"])) for point in fresh for name, value in point.items()]
    client.log_batch(run.info.run_id, metrics)
    return run.info.run_id


class LiveCurves:
    """Sends the curves of running fits. It gives up at the first error, since `mirror` sends them all in the end."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._working = folder, True
        self._sent: dict[str, float] = {}
        self._runs: set[str] = set()

    @cached_property
    def _tracker(self) -> tuple[Any, str]:
        return _experiment(self._folder)

    def watch(self, key: str, label: str, curves: Curves) -> None:
        if self._working and time.monotonic() - self._sent.setdefault(key, time.monotonic()) >= LIVE_EVERY_SECONDS:
            try:
                self._runs.add(_log_curves(*self._tracker, key, label, curves))
            except Exception:
                self._working = False
            self._sent[key] = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """`mirror` then marks as finished the fits that are."""
        with suppress(Exception):
            for run in self._runs:
                self._tracker[0].set_terminated(run, "KILLED")


def _holds(client: Any, experiment_id: str, content: str) -> bool:
    """Whether MLflow has these results whole. What an interrupted mirror left of them is deleted."""
    earlier = client.search_runs([experiment_id], f"tags.`feint.results` = '{content}'", max_results=50_000)
    if any("feint.whole" in run.data.tags for run in earlier):
        return True
    for interrupted in earlier:
        client.delete_run(interrupted.info.run_id)
    return False


class _Mirror:
    """A parent run with its children, which counts only once it is `finish`ed."""

    def __init__(self, client: Any, experiment_id: str, folder: Folder, content: str) -> None:
        self.client, self.experiment_id, self._manifest, self._content = (
            client,
            experiment_id,
            folder.manifest(),
            content,
        )
        self._tags = {"feint.results": content, "mlflow.source.name": "feint"}
        self.parent = client.create_run(experiment_id, run_name=self._manifest["name"], tags=self._tags).info.run_id

    def child(self, name: str, row: Row, metrics: Iterable[str], parameters: Row) -> str:
        tags = self._tags | {"mlflow.parentRunId": self.parent}
        run = self.client.create_run(self.experiment_id, run_name=name, tags=tags).info.run_id
        notes = {key: row[key] for key in ("status", "reason", "warning") if row.get(key)}
        _log(self.client, run, {key: row[key] for key in metrics}, parameters, notes)
        self.client.set_terminated(run, _ENDINGS.get(row["status"], "KILLED"))
        return run

    def finish(self, files: Iterable[Path], view: tuple[list[str], str], metrics: Row, failed: bool) -> None:
        for file in filter(Path.exists, files):
            self.client.log_artifact(self.parent, str(file))
        self.client.set_experiment_tag(self.experiment_id, _VIEW_TAG, _view(self._content, *view))
        self.client.set_terminated(self.parent, "FAILED" if failed else "FINISHED")
        _log(self.client, self.parent, metrics, self._manifest["versions"], {"feint.whole": "true"})


def mirror(folder: RunFolder | SweepFolder, table: pd.DataFrame) -> str:
    """Returns the experiment's id. Writes nothing if MLflow holds these very results already."""
    client, experiment_id = _experiment(folder)
    names = ["trials.csv"] if isinstance(folder, SweepFolder) else ["results.csv", "suite.yaml"]
    if not _holds(client, experiment_id, content := digest_files(folder.path / name for name in names)):
        made = _Mirror(client, experiment_id, folder, content)
        if isinstance(folder, SweepFolder):
            _mirror_sweep(made, folder, table)
        else:
            _mirror_run(made, folder, table)
    return experiment_id


def _mirror_sweep(made: _Mirror, folder: SweepFolder, trials: pd.DataFrame) -> None:
    from mlflow.entities import Metric

    keys, now = folder.keys(), int(time.time() * 1000)
    for trial, row in zip(folder.trials(), trials.to_dict("records"), strict=True):
        parameters = {re.sub(r"[^\w. -]", "_", key)[-250:]: row[key] for key in keys}
        run = made.child(f"trial {trial.number}", row, (*TRIAL_METRICS, "test_return"), parameters)
        made.client.log_batch(run, [Metric(REPORTED, value, now, check) for check, value in enumerate(trial.checks, 1)])
    columns = [f"params.`{key}`" for key in keys] + [f"metrics.`{x}`" for x in (*TRIAL_METRICS[:4], "test_return")]
    files = (folder.path / "trials.csv", folder.path / "best.yaml", *folder.plots())
    metrics = {"trials": len(trials), "test_return": trials["test_return"].min()}
    made.finish(files, (columns, "metrics.`rank`"), metrics, (trials["status"] == "failed").any())


def _mirror_run(made: _Mirror, folder: RunFolder, results: pd.DataFrame) -> None:
    fits = {key: fit for cell in folder.cells() for key, fit in cell.get("training", {}).items() if fit.get("curves")}
    for key, fit in fits.items():
        made.client.set_terminated(_log_curves(made.client, made.experiment_id, key, fit["label"], fit["curves"]))
    for row in reversed(results.to_dict("records")):
        made.child(_run_name(row), row, METRICS, {key: row[key] for key in [*PARAMETERS, "settings"]})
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


def page_url(experiment_id: str, port: int) -> str:
    query = f"viewStateShareKey={_VIEW}&workflowType=machine_learning"
    return f"http://127.0.0.1:{port}/#/experiments/{experiment_id}/runs?{query}"


def _run_name(row: Row) -> str:
    threat = f" {row['norm']} {budget(row)}" if row["norm"] else ""
    access = f" {row['access']}" if row["access"] not in ("", "white_box") else ""
    target = f" to {row['target'][:20]}" if row["target"] else ""
    return f"{subject(row)[:80]} {row['label'][: _NAME_LIMIT - len(target)]}{threat}{access}{target}"


def _log(client: Any, run: str, metrics: Row, parameters: Row, tags: Row) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    client.log_batch(
        run,
        [Metric(key, float(f"{value:.10g}"), now, 0) for key, value in metrics.items() if pd.notna(value)],
        [Param(key, str(value)) for key, value in parameters.items() if pd.notna(value) and value != ""],
        [RunTag(key, value) for key, value in tags.items()],
    )


def ui_command(folder: Folder, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that serve a run's MLflow page on loopback."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(folder.path / "mlflow.db")
    if uri.startswith(("http://", "https://", "databricks")):
        raise InputError(
            "MLFLOW_TRACKING_URI names a server; open that in a browser, or unset it to serve a local copy"
        )
    command = [sys.executable, "-m", "mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = _QUIET | _UNUSED_SERVICES | dict(os.environ)
    artifacts = str((folder.path / "mlartifacts").resolve())
    return [*command, "--artifacts-destination", artifacts, "--uvicorn-opts=--log-level=warning"], environment | {
        "MLFLOW_BACKEND_STORE_URI": uri
    }
