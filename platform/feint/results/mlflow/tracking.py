"""Where a run's MLflow is, how its page is served, and the curves that go there while it runs.

It imports nothing slow, so that a command can start `in_background` before it loads torch.
"""

import logging
import os
import re
import sqlite3
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from feint.base.errors import InputError, StepError, brief
from feint.base.temporary import temporary_folder

if TYPE_CHECKING:
    from feint.results.folder import Folder
    from feint.suite.steps.base import Curves

T = TypeVar("T")
LIVE_EVERY_SECONDS = 10
NAME_LIMIT = 120
"""Of a label in a run's name. MLflow's database holds 250 characters."""
VIEW = "feint"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # By default MLflow waits minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_LOCAL_ARTIFACTS = re.compile(r"file:.*/mlartifacts(?P<inside>(/[0-9]+)?(/[0-9a-f]{32}/artifacts)?)")
_UNUSED_SERVICES = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
_background: list[Callable[..., Any]] = []


class Experiment(NamedTuple):
    """A run's folder, and its name."""

    folder: Path
    name: str

    @classmethod
    def of(cls, folder: "Folder") -> "Experiment":
        return cls(folder.path.absolute(), folder.manifest()["name"])


@contextmanager
def in_background(call: Callable[..., Any]) -> Iterator[None]:
    """MLflow takes seconds to `get_ready`, so a command has another process do that. `call` runs a function there."""
    _background.append(call)
    try:
        yield
    finally:
        _background.pop()


def get_ready() -> None:
    quieten()
    import_module("mlflow")
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        import_module("mlflow.store.tracking.sqlalchemy_store")
        _blank_database()


def get_ready_here() -> None:
    """Unless another process does. An error is met again, and reported, when the run is mirrored."""
    if not _background:
        with suppress(Exception):
            get_ready()


def with_mlflow(function: Callable[..., T], *arguments: object) -> T:
    """Call a function that uses MLflow, in the process that has it."""
    if not _background:
        return function(*arguments)
    return _background[0](_in_plain_terms, os.environ.get("MLFLOW_TRACKING_URI", ""), function, *arguments)


def _in_plain_terms(uri: str, function: Callable[..., T], *arguments: object) -> T:
    """The user's code may have set the URI since the fork, and an error of MLflow's might not unpickle."""
    if uri:
        os.environ["MLFLOW_TRACKING_URI"] = uri
    try:
        return function(*arguments)
    except Exception as error:
        raise StepError(brief(error)) from None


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


@cache
def _blank_database() -> bytes:
    """MLflow's migrations take seconds to make one, so it is kept in the user's cache, if that can be written."""
    from mlflow import __version__

    kept = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "feint", f"mlflow-{__version__}.db.gz")
    with suppress(OSError, RuntimeError, zlib.error):
        # Its checksum tells one that is damaged, or that another process has not finished.
        return zlib.decompress(kept.expanduser().read_bytes(), wbits=31)
    content = _migrated_database()
    with suppress(OSError, RuntimeError):
        kept.expanduser().parent.mkdir(parents=True, exist_ok=True)
        kept.expanduser().write_bytes(zlib.compress(content, wbits=31))
    return content


def _migrated_database() -> bytes:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with closing(SqlAlchemyStore("sqlite:///:memory:", "mlflow-artifacts:/").engine.raw_connection()) as connection:
        # `_point_at` moves it to the run's folder.
        connection.execute("UPDATE experiments SET artifact_location = 'file:///mlartifacts/0'")
        connection.commit()
        return connection.serialize()


def _client(folder: Path) -> tuple[Any, str | None]:
    """A client, and where a new experiment's artifacts go if the server does not decide that."""
    quieten()
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri), None
    database = folder / "mlflow.db"
    artifacts = (folder / "mlartifacts").resolve()
    if not database.exists():
        # Made aside, because a database whose creation was interrupted never opens again.
        with temporary_folder(folder) as aside:
            draft = aside / database.name
            draft.write_bytes(_blank_database())
            draft.replace(database)
        # If this process has written to a deleted database of that name, MLflow still holds it open.
        stale: Any = MlflowClient(_sqlite_uri(database))
        stale._tracking_client.store.engine.dispose()
    _point_at(artifacts, database)
    return MlflowClient(_sqlite_uri(database)), artifacts.as_uri()


def _point_at(artifacts: Path, database: Path) -> None:
    """MLflow keeps absolute paths, and has no call to change them. After a move they lead to the old folder."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            for row, old in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                local = _LOCAL_ARTIFACTS.fullmatch(old or "")
                new = artifacts.as_uri() + local["inside"] if local else old
                if new != old:
                    connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (new, row))


def _free_name(client: Any, deleted: Any) -> None:
    """A deleted experiment keeps its name, and only an active one can be renamed. It ends up deleted as before."""
    client.restore_experiment(deleted.experiment_id)
    client.rename_experiment(deleted.experiment_id, f"{deleted.name} (deleted, {deleted.experiment_id})")
    client.delete_experiment(deleted.experiment_id)


def opened(wanted: Experiment) -> tuple[Any, str]:
    """A client, and the id of the run's experiment."""
    client, artifacts = _client(wanted.folder)
    name = wanted.name
    experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "deleted":
        _free_name(client, experiment)
        experiment = None
    # The tag makes MLflow's page open on runs, not on traces.
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client, experiment.experiment_id if experiment else client.create_experiment(name, artifacts, kind)


def log_curves(client: Any, experiment_id: str, key: str, label: str, curves: "Curves") -> str:
    """Add the points that the fit's own MLflow run lacks. Returns that run."""
    from mlflow.entities import Metric

    found = client.search_runs([experiment_id], f"tags.`feint.fit` = '{key}'")
    tags = {"feint.fit": key, "mlflow.source.name": "feint"}
    run = found[0] if found else client.create_run(experiment_id, run_name=label[:NAME_LIMIT], tags=tags)
    logged = run.data.metrics.get("update", 0)
    now = int(time.time() * 1000)
    fresh = (point for point in curves if point["update"] > logged)
    metrics = [Metric(name, value, now, int(point["update"])) for point in fresh for name, value in point.items()]
    client.log_batch(run.info.run_id, metrics)
    return run.info.run_id


def _send_curves(experiment: Experiment, key: str, label: str, curves: "Curves") -> str:
    return log_curves(*opened(experiment), key, label, curves)


def _mark_killed(experiment: Experiment, runs: set[str]) -> None:
    client, _ = opened(experiment)
    for run in runs:
        client.set_terminated(run, "KILLED")


class LiveCurves:
    """Sends the curves of running fits. It gives up at the first error, since `mirror` sends them all in the end."""

    def __init__(self, folder: "Folder") -> None:
        self._experiment = Experiment.of(folder)
        self._working = True
        self._sent: dict[str, float] = {}
        self._runs: set[str] = set()

    def watch(self, key: str, label: str, curves: "Curves") -> None:
        if self._working and time.monotonic() - self._sent.setdefault(key, time.monotonic()) >= LIVE_EVERY_SECONDS:
            try:
                self._runs.add(with_mlflow(_send_curves, self._experiment, key, label, curves))
            except Exception:
                self._working = False
            self._sent[key] = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """`mirror` then marks as finished the fits that are."""
        with suppress(Exception):
            if self._runs:
                with_mlflow(_mark_killed, self._experiment, self._runs)


def page_url(experiment_id: str, port: int, charts: bool = False) -> str:
    query = f"viewStateShareKey={VIEW}&workflowType=machine_learning" + ("&compareRunsMode=CHART" if charts else "")
    return f"http://127.0.0.1:{port}/#/experiments/{experiment_id}/runs?{query}"


def ui_command(folder: "Folder", port: int) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that serve a run's MLflow page on loopback."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(folder.path / "mlflow.db")
    if uri.startswith(("http://", "https://", "databricks")):
        raise InputError(
            "MLFLOW_TRACKING_URI names a server; open that in a browser, or unset it to serve a local copy"
        )
    command = [sys.executable, "-m", "mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    artifacts = str((folder.path / "mlartifacts").resolve())
    command += ["--artifacts-destination", artifacts, "--uvicorn-opts=--log-level=warning"]
    return command, _QUIET | _UNUSED_SERVICES | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": uri}
