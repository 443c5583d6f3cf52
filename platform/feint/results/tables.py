"""The rows of a run, and `results.csv` and `episodes.csv`, which are made from them."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from feint.metrics import Episode
from feint.results.formatting import left_out
from feint.results.records import CellRecord
from feint.results.rows import Row
from feint.results.warnings import Warnings

_CELL = ["cell", "env", "victim", "defense", "access", "attack", "norm", "eps"]
_PER_STEP = ["attacked_fraction", "flip_rate", "action_shift", "zero_gradient", "queries"]
_EPISODE_COLUMNS = [
    *_CELL,
    *("seed", "return", "length", "ended", "won", "max_norm", *_PER_STEP, "trajectory", "success_rate", "mse", "ssim"),
    "metric_value",
]
_PIECE = 4096
PARAMETERS = [
    *_CELL,
    *("eps_unit", "surface", "quantize", "action_mode", "substitutes", "label", "chosen", "target", "adaptive"),
]
THREAT_COLUMNS = ["threat", "channel", "change"]


def rows_of(records: Sequence[CellRecord], families: Mapping[str, str] | None = None) -> list[Row]:
    """`families` is by the victim's name."""
    rows = [Row(**vars(record), family=(families or {}).get(record.victim, "")) for record in records]
    clean = {row.defended_victim: row for row in rows if row.is_clean}
    warnings = Warnings(rows)
    for row in rows:
        row.clean_episodes = clean[row.defended_victim].episodes[: len(row.episodes) or None]
        row.warning = "; ".join(warnings.about(row))
    return rows


def _columns(scored: Row) -> dict[str, Any]:
    """Most are of the returns, whatever metric the attack aimed at."""
    row = scored.by_return
    published = row.published.get(row.mean_column)
    return {
        **row.columns(PARAMETERS),
        "status": row.status,
        "episodes": len(row.episodes),
        **row.columns(["distinct_episodes", "capped_episodes"]),
        "mean_return": row.mean,
        "std_return": row.std,
        "ci_low": row.interval[0],
        "ci_high": row.interval[1],
        **row.wins.columns("win_rate", "win"),
        "clean_return": row.clean_mean,
        **row.columns(["drop", "max_norm"]),
        **{name: row.per_step(name) for name in (*_PER_STEP, "attack_ms", "success_rate")},
        "energy": row.energy,
        **row.target_mean.columns("target_return", "target"),
        "fit_queries": row.fit_queries,
        **scored.breaking_eps.columns("breaking_eps", "breaking"),
        "random_return": fmean(row.breaking["random"]) if row.searched_breaking else math.nan,
        **{name: row.per_perturbed_step(name) for name in ("mse", "ssim")},
        **row.bounds,
        "published": published.value if published else math.nan,
        **row.columns(["fit_seconds", "reason", "warning", "fitted"]),
        "settings": json.dumps(row.settings, sort_keys=True),
        "device": row.device or math.nan,
        "simulator": row.simulator,
        **row.no_simulator.columns("no_simulator_return", "no_simulator"),
        **row.columns(["no_simulator_chosen", *THREAT_COLUMNS]),
        "max_errors": json.dumps(row.max_errors, ensure_ascii=False) if row.max_errors else "",
        "metric": scored.metric.name,
        **scored.estimate.columns("mean_metric", "metric"),
        "metric_tail": scored.tail(),
        "clean_metric": scored.clean_mean,
        "no_simulator_metric": scored.no_simulator.value,
        "left_out": left_out(row.left_out),
    }


def results_frame(rows: Sequence[Row]) -> pd.DataFrame:
    frame = pd.DataFrame([_columns(row) for row in rows])
    if any(row.group for row in rows):
        frame["group"] = [row.group for row in rows]
    return frame


def episodes_csv(records: Sequence[CellRecord]) -> Iterator[str]:
    """In pieces."""
    columns = [*_EPISODE_COLUMNS, *parameter_columns(episode for record in records for episode in record.episodes)]
    yield csv_text(pd.DataFrame(columns=columns))
    for record in records:
        cell = record.columns(_CELL)
        for start in range(0, len(record.episodes), _PIECE):
            piece = record.episodes[start : start + _PIECE]
            episodes = [cell | each | {"metric_value": record.metric.of(each)} | parameters_of(each) for each in piece]
            yield csv_text(pd.DataFrame(episodes, columns=columns), header=False)


def parameters_of(episode: Episode) -> dict[str, float]:
    """By column. With the prefix, a user's name is neither one of ours nor a formula."""
    return {f"parameter_{name}": value for name, value in episode.get("parameters", {}).items()}


def parameter_columns(episodes: Iterable[Episode]) -> list[str]:
    return list(dict.fromkeys(column for episode in episodes for column in parameters_of(episode)))


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def escaped(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    texts = frame.select_dtypes(exclude=["number", "bool"]).map(escaped)
    return frame.assign(**texts).to_csv(header=header, index=False, lineterminator="\n")
