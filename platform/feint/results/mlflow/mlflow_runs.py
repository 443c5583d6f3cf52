"""Writes a parent run and its children to MLflow. They come as plain data, so this needs no other part of feint."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from feint.results.mlflow.tracking import VIEW, Experiment, log_curves, opened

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
    seconds: float = 0


class ChartCard(NamedTuple):
    title: str
    metric: str
    against: str = ""
    """Another series. Without one, the chart has a bar for each run."""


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
    charts: Sequence[ChartCard] = ()


def write(experiment: Experiment, parent: ParentRun) -> str:
    """Returns the experiment's id. The parent counts only once its last tag is written."""
    client, experiment_id = opened(experiment)
    if _already_mirrored(client, experiment_id, parent.content, len(parent.children)):
        return experiment_id
    tags = {"feint.results": parent.content, "mlflow.source.name": "feint"}
    now = _now()
    began = now - _milliseconds(sum(child.seconds for child in parent.children))
    run = client.create_run(experiment_id, began, tags, experiment.name).info.run_id
    for key, fit in parent.fits.items():
        own = log_curves(client, experiment_id, key, fit["label"], fit["curves"])
        ended = client.get_run(own).info.start_time + _milliseconds(fit.get("seconds", 0))
        client.set_terminated(own, end_time=ended)
    for child in parent.children:
        _write_child(client, experiment_id, child, tags | {"mlflow.parentRunId": run})
    if parent.table is not None:
        client.log_table(run, parent.table, "results.json")
    for file in filter(Path.exists, parent.files):
        client.log_artifact(run, str(file))
    client.set_experiment_tag(experiment_id, _VIEW_TAG, _view(parent))
    failed = any(child.notes["status"] == "failed" for child in parent.children)
    client.set_terminated(run, "FAILED" if failed else "FINISHED", now)
    _log(client, run, parent.metrics, parent.parameters, {"feint.whole": "true"})
    return experiment_id


def _write_child(client: Any, experiment_id: str, child: ChildRun, tags: Mapping[str, str]) -> None:
    from mlflow.entities import Metric

    now = _now()
    run = client.create_run(experiment_id, now - _milliseconds(child.seconds), tags, child.name).info.run_id
    _log(client, run, child.metrics, child.parameters, {key: text for key, text in child.notes.items() if text})
    for name, values in child.series.items():
        client.log_batch(run, [Metric(name, value, now, step) for step, value in enumerate(values, 1)])
    client.set_terminated(run, _ENDINGS.get(child.notes["status"], "KILLED"), now)


def _now() -> int:
    return _milliseconds(time.time())


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)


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


def _view(parent: ParentRun) -> str:
    """A saved view of the newest results. MLflow's default one shows no metric, and folds cells away unless sorted."""
    state: dict[str, Any] = {
        "searchFilter": f"tags.`feint.results` = '{parent.content}'",
        "selectedColumns": parent.columns,
        "orderByKey": parent.order,
        "orderByAsc": True,
    }
    if parent.charts:
        section = {"uuid": VIEW, "name": "Results", "display": True, "isReordered": True, "columns": 1}
        state |= {
            "compareRunSections": [section | {"cardHeight": 480}],
            "compareRunCharts": [_card(chart, len(parent.children) + 1) for chart in parent.charts],
            "isAccordionReordered": True,
            "runsHiddenMode": "SHOW_ALL",
        }
    return json.dumps(state)


def _card(chart: ChartCard, runs: int) -> dict[str, Any]:
    card = {
        "uuid": f"{VIEW}-{chart.metric}",
        "metricSectionId": VIEW,
        "displayName": chart.title,
        "metricKey": chart.metric,
        "runsCountToCompare": runs,
    }
    if not chart.against:
        return card | {"type": "BAR"}
    axis = {"xAxisKey": "metric", "selectedXAxisMetricKey": chart.against, "useGlobalXaxisKey": False}
    return card | axis | {"type": "LINE", "displayPoints": True, "lineSmoothness": 0, "scaleType": "linear"}


def _log(client: Any, run: str, metrics: _Values, parameters: _Values, tags: Mapping[str, str]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = _now()
    client.log_batch(
        run,
        [Metric(key, float(f"{value:.10g}"), now, 0) for key, value in metrics.items() if pd.notna(value)],
        [Param(key, str(value)) for key, value in parameters.items() if pd.notna(value) and value != ""],
        [RunTag(key, value) for key, value in tags.items()],
    )
