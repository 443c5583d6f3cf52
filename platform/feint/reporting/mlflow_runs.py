"""Writes a parent run and its children to MLflow. They come as plain data, so this needs no other part of feint."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from feint.reporting.tracking import VIEW, Experiment, log_curves, opened

_Values: TypeAlias = Mapping[str, Any]
_ENDINGS = {"ok": "FINISHED", "not_applicable": "FINISHED", "failed": "FAILED"}
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


class ChildRun(NamedTuple):
    name: str
    metrics: _Values
    parameters: _Values
    notes: Mapping[str, str]
    """At least the `status`."""
    series: Mapping[str, Sequence[float]]


@dataclass
class ParentRun:
    content: str
    """A digest of the results."""
    children: Sequence[ChildRun]
    metrics: _Values
    parameters: _Values
    files: Sequence[Path]
    columns: list[str]
    """Those that MLflow's page shows, sorted by `order`."""
    order: str
    fits: Mapping[str, _Values] = field(default_factory=dict)
    """By key, each with its `label` and its `curves`."""
    table: pd.DataFrame | None = None


def write(experiment: Experiment, parent: ParentRun) -> str:
    """Returns the experiment's id. The parent counts only once its last tag is written."""
    client, experiment_id = opened(experiment)
    if _already_mirrored(client, experiment_id, parent.content, len(parent.children)):
        return experiment_id
    tags = {"feint.results": parent.content, "mlflow.source.name": "feint"}
    run = client.create_run(experiment_id, run_name=experiment.name, tags=tags).info.run_id
    for key, fit in parent.fits.items():
        client.set_terminated(log_curves(client, experiment_id, key, fit["label"], fit["curves"]))
    for child in parent.children:
        _write_child(client, experiment_id, child, tags | {"mlflow.parentRunId": run})
    if parent.table is not None:
        client.log_table(run, parent.table, "results.json")
    for file in filter(Path.exists, parent.files):
        client.log_artifact(run, str(file))
    client.set_experiment_tag(experiment_id, _VIEW_TAG, _view(parent.content, parent.columns, parent.order))
    failed = any(child.notes["status"] == "failed" for child in parent.children)
    client.set_terminated(run, "FAILED" if failed else "FINISHED")
    _log(client, run, parent.metrics, parent.parameters, {"feint.whole": "true"})
    return experiment_id


def _write_child(client: Any, experiment_id: str, child: ChildRun, tags: Mapping[str, str]) -> None:
    from mlflow.entities import Metric

    run = client.create_run(experiment_id, run_name=child.name, tags=tags).info.run_id
    _log(client, run, child.metrics, child.parameters, {key: text for key, text in child.notes.items() if text})
    now = int(time.time() * 1000)
    for name, values in child.series.items():
        client.log_batch(run, [Metric(name, value, now, step) for step, value in enumerate(values, 1)])
    client.set_terminated(run, _ENDINGS.get(child.notes["status"], "KILLED"))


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


def _view(content: str, columns: list[str], order: str) -> str:
    """A saved view of the newest results. MLflow's default one shows no metric, and folds cells away unless sorted."""
    state = {
        "searchFilter": f"tags.`feint.results` = '{content}'",
        "selectedColumns": columns,
        "orderByKey": order,
        "orderByAsc": True,
    }
    return json.dumps(state)


def _log(client: Any, run: str, metrics: _Values, parameters: _Values, tags: Mapping[str, str]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    client.log_batch(
        run,
        [Metric(key, float(f"{value:.10g}"), now, 0) for key, value in metrics.items() if pd.notna(value)],
        [Param(key, str(value)) for key, value in parameters.items() if pd.notna(value) and value != ""],
        [RunTag(key, value) for key, value in tags.items()],
    )
