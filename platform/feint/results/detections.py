"""`detections.csv`: what each detector made of each attacked cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from feint.results.rows import Row
from feint.results.statistics import auroc

_OF_THE_CELL = ("cell", "env", "victim", "defense", "access", "attack", "label", "norm", "eps")


@dataclass(frozen=True)
class Detection:
    """After `row`, the fields are columns of the file."""

    row: Row
    detector: str
    states: int
    threshold: float
    false_alarm_aim: float
    false_alarm: float
    detection_rate: float
    unperturbed_rate: float
    auroc: float
    published: float


def detections_frame(detections: Sequence[Detection]) -> pd.DataFrame:
    lines = [each.row.columns(_OF_THE_CELL) | vars(each) | {each.row.mean_column: each.row.mean} for each in detections]
    return pd.DataFrame(lines).drop(columns="row")


def detections_of(rows: Sequence[Row]) -> list[Detection]:
    clean = {row.defended_victim: row for row in rows if row.is_clean}
    return [
        _detection(row, clean[row.defended_victim], detector)
        for row in rows
        if not row.is_clean and row.episodes
        for detector in row.episodes[0].get("detections", {})
    ]


def _detection(row: Row, clean: Row, detector: str) -> Detection:
    """False alarms, and the negatives of the AUROC, are the clean cell's test episodes."""
    calibration = row.episodes[0]["detections"][detector]
    positives = _scores(row, detector, "scores")
    negatives = _scores(clean, detector, "scores")
    published = row.published.get(detector) or row.published.get(detector.partition("(")[0])

    def flagged(scores: np.ndarray) -> float:
        return float(np.mean(scores > calibration["threshold"])) if len(scores) else math.nan

    return Detection(
        row=row,
        detector=detector,
        states=len(positives),
        threshold=calibration["threshold"],
        false_alarm_aim=calibration["aim"],
        false_alarm=flagged(negatives),
        detection_rate=flagged(positives),
        unperturbed_rate=flagged(_scores(row, detector, "unperturbed")),
        auroc=auroc(positives, negatives),
        published=published.value if published else math.nan,
    )


def _scores(row: Row, detector: str, name: str) -> np.ndarray:
    return np.array([score for episode in row.episodes for score in episode["detections"][detector][name]])
