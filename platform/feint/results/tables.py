"""The rows of a run, and `results.csv` and `episodes.csv`, which are made from them."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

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


def measures(row: Row) -> dict[str, float]:
    """The columns of `results.csv` that hold measured numbers."""
    return _of_returns(row) | _of_metric(row)


def _of_metric(row: Row) -> dict[str, float]:
    return {
        "mean_metric": row.mean,
        "metric_low": row.interval[0],
        "metric_high": row.interval[1],
        "metric_tail": row.tail(),
        "clean_metric": row.clean_mean,
        "no_simulator_metric": row.no_simulator.value,
    }


def _of_returns(scored: Row) -> dict[str, float]:
    """And of what no metric changes."""
    row = scored.by_return
    published = row.published.get(row.mean_column)
    return {
        "episodes": len(row.episodes),
        "distinct_episodes": row.distinct_episodes,
        "capped_episodes": row.capped_episodes,
        "mean_return": row.mean,
        "std_return": row.std,
        "ci_low": row.interval[0],
        "ci_high": row.interval[1],
        "win_rate": row.wins.value,
        "win_low": row.wins.low,
        "win_high": row.wins.high,
        "clean_return": row.clean_mean,
        "drop": row.drop,
        "max_norm": row.max_norm,
        **{name: row.per_step(name) for name in (*_PER_STEP, "attack_ms", "success_rate")},
        "energy": row.energy,
        "target_return": row.target_mean.value,
        "target_low": row.target_mean.low,
        "target_high": row.target_mean.high,
        "fit_queries": row.fit_queries,
        "breaking_eps": scored.breaking_eps.value,
        "breaking_low": scored.breaking_eps.low,
        "breaking_high": scored.breaking_eps.high,
        "random_return": row.random_mean,
        "mse": row.per_perturbed_step("mse"),
        "ssim": row.per_perturbed_step("ssim"),
        "certified_share": row.certified_share,
        "shift_bound": row.shift_bound,
        "gwc_return": row.least_preferred_return,
        "settled_share": row.settled_share,
        "return_bound": row.return_bound,
        "smoothing_bound": row.smoothing_bound,
        "published": published.value if published else math.nan,
        "fit_seconds": row.fit_seconds,
    }


def _columns(row: Row) -> dict[str, Any]:
    return {
        **{name: getattr(row, name) for name in PARAMETERS},
        "status": row.status,
        **_of_returns(row),
        "reason": row.reason,
        "warning": row.warning,
        "fitted": row.fitted,
        "settings": json.dumps(row.settings, sort_keys=True),
        "device": row.device or math.nan,
        "simulator": row.simulator,
        "no_simulator_return": row.by_return.no_simulator.value,
        "no_simulator_low": row.by_return.no_simulator.low,
        "no_simulator_high": row.by_return.no_simulator.high,
        "no_simulator_chosen": row.no_simulator_chosen,
        **{name: getattr(row, name) for name in THREAT_COLUMNS},
        "max_errors": json.dumps(row.max_errors, ensure_ascii=False) if row.max_errors else "",
        "metric": row.metric.name,
        **_of_metric(row),
        "left_out": left_out(row.left_out),
    }


def results_frame(rows: Sequence[Row]) -> pd.DataFrame:
    frame = pd.DataFrame([_columns(row) for row in rows])
    if any(row.group for row in rows):
        frame["group"] = [row.group for row in rows]
    return frame


def episodes_frame(records: Sequence[CellRecord]) -> pd.DataFrame:
    episodes = [
        {name: getattr(record, name) for name in _CELL} | episode | {"metric_value": record.metric.of(episode)}
        for record in records
        for episode in record.episodes
    ]
    return pd.DataFrame(episodes, columns=_EPISODE_COLUMNS)


def csv_text(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def escaped(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return frame.map(escaped).to_csv(index=False, lineterminator="\n")
