"""MLflow as a mirror of a run: a parent for the suite, a child for each cell, and a run for each fit's curves.

A sweep is a parent too, with a child for each trial. The run's folder stays the truth.
"""

import json
import re

import pandas as pd

from feint.base.digests import digest_files
from feint.metrics import RETURN
from feint.results.folder import PRODUCTS, RunFolder
from feint.results.formatting import budget, joined, victim_label
from feint.results.mlflow.mlflow_runs import ChartCard, ChildRun, ParentRun, write
from feint.results.mlflow.tracking import NAME_LIMIT, Experiment, with_mlflow
from feint.results.panels import panels_of
from feint.results.records import CellRecord
from feint.results.risks import risk_frame, risks_of
from feint.results.rows import Row
from feint.results.sweep_folder import SweepFolder
from feint.results.tables import PARAMETERS, THREAT_COLUMNS
from feint.results.trials import MEASURES
from feint.threat import short_kind
from feint.tuning.space import shown
from feint.tuning.trial import REPORTED

_RETURNS = ("mean_return", "ci_low", "ci_high", "clean_return")
_METRICS = ("mean_metric", "metric_low", "metric_high", "clean_metric")


def mirror(folder: RunFolder | SweepFolder, frame: pd.DataFrame, rows: list[Row] | None = None) -> str:
    """Returns the experiment's id. Writes nothing if MLflow holds these very results already."""
    parent = (
        _of_sweep(folder, frame) if isinstance(folder, SweepFolder) else _of_run(folder, frame, rows or folder.rows())
    )
    return with_mlflow(write, Experiment.of(folder), parent)


def _of_sweep(folder: SweepFolder, trials: pd.DataFrame) -> ParentRun:
    keys = folder.keys()
    children = []
    for trial, row in zip(folder.trials(), trials.to_dict("records"), strict=True):
        parameters = {re.sub(r"[^\w. -]", "_", key)[-250:]: row[key] for key in keys}
        measured = {key: row[key] for key in (*MEASURES, "test_return")}
        notes = {"status": trial.status, "reason": trial.reason}
        settings = ", ".join(f"{key.rpartition('.')[2]}={shown(trial.point[key])}" for key in keys)
        name = joined(f"trial {trial.number}", settings[:NAME_LIMIT], by=": ")
        children.append(ChildRun(name, measured, parameters, notes, {REPORTED: trial.checks}, trial.seconds))
    return ParentRun(
        content=digest_files([folder.path / "trials.csv"]),
        children=children,
        metrics={"trials": len(trials), "test_return": trials["test_return"].min()},
        parameters=folder.manifest()["versions"],
        files=[folder.path / "trials.csv", folder.path / "best.yaml", *folder.plots()],
        columns=[f"params.`{key}`" for key in keys] + [f"metrics.`{x}`" for x in (*MEASURES[:4], "test_return")],
        order="metrics.`rank`",
    )


def _of_run(folder: RunFolder, results: pd.DataFrame, rows: list[Row]) -> ParentRun:
    curves = _curves(rows)
    columns = _RETURNS if rows[0].metric == RETURN else _METRICS
    mean = f"Mean {rows[0].metric.name}"
    children = []
    measured = results.drop(columns="eps").select_dtypes("number").to_dict("records")
    risks = _risks(rows)
    for row, metrics in reversed(list(zip(rows, measured, strict=True))):
        parameters = row.columns([*PARAMETERS, *THREAT_COLUMNS, "group"])
        parameters |= {"metric": row.metric.name, "settings": json.dumps(row.settings, sort_keys=True)}
        notes = row.columns(["status", "reason", "warning"])
        metrics |= risks.get(row.cell, {})
        children.append(ChildRun(_run_name(row), metrics, parameters, notes, curves.get(row, {}), row.seconds))
    return ParentRun(
        content=digest_files(folder.path / name for name in ("results.csv", "suite.yaml", *["risk.csv"] * bool(risks))),
        children=children,
        metrics={"cells": len(results), "failed_cells": int((results["status"] == "failed").sum())},
        parameters=folder.manifest()["versions"],
        files=[folder.path.absolute() / name for name in (*PRODUCTS, "detections.csv", "risk.csv")],
        columns=[f"metrics.`{name}`" for name in columns],
        order="params.`victim`",
        fits={key: fit for row in rows for key, fit in row.fits.items() if fit.get("curves")},
        table=results.drop(columns="settings"),
        charts=[ChartCard(f"{mean} by attack", columns[0]), ChartCard(f"{mean} against ε", "curve_mean", "curve_eps")],
    )


def _risks(rows: list[Row]) -> dict[str, dict[str, float]]:
    """The numbers of `risk.csv`, by cell."""
    if not (risks := risks_of(rows)):
        return {}
    figures = risk_frame(risks).set_index("cell").drop(columns="eps").select_dtypes("number")
    return figures.add_prefix("risk_").to_dict("index")


def _curves(rows: list[Row]) -> dict[Row, dict[str, list[float]]]:
    """An attack's means from ε = 0 upwards, as series of its cell at the largest ε."""
    curves = {}
    for panel in panels_of(rows):
        for line in panel.attacks.values():
            points = [row for row in (panel.clean, *line) if row.ok]
            curves[line[-1]] = {"curve_eps": [row.eps for row in points], "curve_mean": [row.mean for row in points]}
    return {row: curve for row, curve in curves.items() if row.ok}


def _run_name(cell: CellRecord) -> str:
    threat = "" if cell.is_clean else f"{cell.threat[:20] or short_kind(cell.channel, cell.norm)} {budget(cell)}"
    access = "" if cell.access == "white_box" else cell.access
    target = f" to {cell.target[:20]}" if cell.target else ""
    return joined(victim_label(cell)[:80], cell.label[: NAME_LIMIT - len(target)], threat, access) + target
