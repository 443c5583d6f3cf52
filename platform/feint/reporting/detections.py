"""`detections.csv`: what each detector made of each attacked cell."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from feint.reporting.records import Record
from feint.reporting.statistics import auroc

DETECTION_COLUMNS = [
    *("cell", "env", "victim", "defense", "access", "attack", "label", "norm", "eps", "detector", "states"),
    *("threshold", "false_alarm_aim", "false_alarm", "detection_rate", "unperturbed_rate", "auroc", "published"),
    "mean_return",
]


def detections_table(detections: Sequence[Record]) -> pd.DataFrame:
    return pd.DataFrame(detections, columns=DETECTION_COLUMNS)


def detections_of(rows: Sequence[Record]) -> list[Record]:
    """False alarms, and the negatives of the AUROC, are the clean cell's test episodes."""
    clean = {(row["victim"], row["defense"]): row for row in rows if row["attack"] == "none"}
    found = []
    for row in (row for row in rows if row["attack"] != "none" and row["played"]):
        for detector, first in row["played"][0].get("detections", {}).items():
            scores, unperturbed = (_pooled(row, detector, name) for name in ("scores", "unperturbed"))
            negatives = _pooled(clean[row["victim"], row["defense"]], detector, "scores")
            rates = {"false_alarm": negatives, "detection_rate": scores, "unperturbed_rate": unperturbed}
            paper = row["papers"].get(detector) or row["papers"].get(detector.partition("(")[0], [math.nan])
            found.append(
                row
                | {name: float(np.mean(x > first["threshold"])) if len(x) else math.nan for name, x in rates.items()}
                | {
                    "detector": detector,
                    "states": len(scores),
                    "auroc": auroc(scores, negatives),
                    "published": paper[0],
                }
                | {"threshold": first["threshold"], "false_alarm_aim": first["aim"]}
            )
    return found


def _pooled(row: Record, detector: str, name: str) -> np.ndarray:
    return np.array([score for episode in row["played"] for score in episode["detections"][detector][name]])
