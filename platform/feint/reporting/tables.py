"""`episodes.csv` and `results.csv`."""

import json
import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from feint.metrics.intervals import mean_interval
from feint.reporting.records import Record
from feint.reporting.statistics import breaking_budget, share_interval
from feint.reporting.warnings import Warnings
from feint.suite.drivers.evaluator import per_step

_CELL = ["cell", "env", "victim", "defense", "access", "attack", "norm", "eps"]
_PER_STEP = ["attacked_fraction", "flip_rate", "action_shift", "zero_gradient", "queries"]
EPISODE_COLUMNS = [
    *_CELL,
    "seed",
    "return",
    "length",
    "ended",
    "won",
    "max_norm",
    *_PER_STEP,
    "trajectory",
    "success_rate",
    "mse",
    "ssim",
]
_BREAKING = ["breaking_eps", "breaking_low", "breaking_high", "random_return"]
METRICS = [
    *("episodes", "distinct_episodes", "capped_episodes", "mean_return", "std_return", "ci_low", "ci_high"),
    *("win_rate", "win_low", "win_high", "clean_return", "drop", "max_norm", *_PER_STEP, "attack_ms"),
    *("success_rate", "energy", "target_return", "target_low", "target_high", "fit_queries", *_BREAKING),
    *("mse", "ssim", "certified_share", "shift_bound", "gwc_return", "published", "fit_seconds"),
]
PARAMETERS = [
    *_CELL,
    "eps_unit",
    "surface",
    "quantize",
    "action_mode",
    "substitutes",
    "label",
    "chosen",
    "target",
    "adaptive",
]
RESULT_COLUMNS = [*PARAMETERS, "status", *METRICS, "reason", "warning", "fitted", "settings", "device", "simulator"]
_SINCE_ADDED: Record = {
    "fitted": "",
    "transfer": "",
    "doubts": [],
    "target": "",
    "target_episodes": [],
    "training": {},
    "simulator": False,
    "breaking": {},
    "adaptive": None,
    "certificate": {},
    "glimpse": {},
    "curve": [],
    "published": {},
    "scale": None,
    "scale_of": "",
    "written": {},
    "policies": [],
    "sources": {},
    "sketch": [],
    "limit": None,
    "file_digests": {},
}
"""What the records of an older run may lack."""


def episodes_table(records: Sequence[Record]) -> pd.DataFrame:
    rows = [{key: record[key] for key in _CELL} | episode for record in records for episode in record["episodes"]]
    return pd.DataFrame(rows, columns=EPISODE_COLUMNS)


def results_table(rows: Sequence[Record]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=RESULT_COLUMNS)


def rows_of(records: Sequence[Record]) -> list[Record]:
    """Every column of the results, with the rest of each record. `played` holds its episodes."""
    whole = (_SINCE_ADDED | record | {"played": record["episodes"]} for record in records)
    rows = [
        dict.fromkeys(RESULT_COLUMNS, math.nan)
        | row
        | _summary(row["episodes"])
        | _aimed(row)
        | _breaking(row["breaking"])
        | _extras(row)
        for row in whole
    ]
    clean = {
        (row["victim"], row["defense"]): row.get("mean_return", math.nan) for row in rows if row["attack"] == "none"
    }
    warnings = Warnings(rows)
    for row in rows:
        row["clean_return"] = clean[row["victim"], row["defense"]]
        row["drop"] = row["clean_return"] - row.get("mean_return", math.nan)
        row["warning"] = "; ".join(warnings.about(row))
        row["settings"] = json.dumps(row["settings"], sort_keys=True)
    return rows


def _extras(row: Record) -> Record:
    certificate, fits = row["certificate"], [part["seconds"] for part in row["training"].values() if "seconds" in part]
    found = {key: certificate[key] for key in ("certified_share", "shift_bound") if key in certificate}
    found |= {"gwc_return": fmean(certificate["returns"])} if certificate.get("returns") else {}
    found |= {"fit_seconds": sum(fits)} if fits else {}
    if pictured := [episode for episode in row["episodes"] if "ssim" in episode]:
        weights = [episode["length"] * episode["attacked_fraction"] for episode in pictured]
        found |= {name: fmean([episode[name] for episode in pictured], weights) for name in ("mse", "ssim")}
    return found | {"papers": row["published"], "published": row["published"].get("mean_return", [math.nan])[0]}


def _breaking(search: Record) -> dict[str, float]:
    if not search or not search["curve"]:
        return {}
    return dict(zip(_BREAKING, (*breaking_budget(**search), fmean(search["random"])), strict=True))


def _aimed(row: Record) -> dict[str, float]:
    found = {}
    if energies := [episode["energy"] for episode in row["episodes"] if "energy" in episode]:
        found["energy"] = max(energies)
    if row["target_episodes"]:
        own = _summary(row["target_episodes"])
        found |= {"target_return": own["mean_return"], "target_low": own["ci_low"], "target_high": own["ci_high"]}
    if queries := sum(part.get("facts", {}).get("queries", 0) for part in row["training"].values()):
        found["fit_queries"] = queries
    return found


def _summary(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    counts = {
        "episodes": len(episodes),
        "distinct_episodes": len({episode["trajectory"] for episode in episodes}),
        "capped_episodes": sum(episode["ended"] == "capped" for episode in episodes),
    }
    if not episodes:
        return counts
    returns = [episode["return"] for episode in episodes]
    low, high = mean_interval(returns, counts["distinct_episodes"])
    measured = [
        name for name in (*_PER_STEP, "attack_ms", "success_rate") if any(name in episode for episode in episodes)
    ]
    return {
        **counts,
        **_wins(episodes, counts["distinct_episodes"]),
        **{name: per_step(episodes, name) for name in measured},
        "device": ", ".join(sorted({episode.get("device", "cpu") for episode in episodes})),
        "mean_return": fmean(returns),
        "std_return": stdev(returns) if len(returns) > 1 else math.nan,
        "ci_low": low,
        "ci_high": high,
        "max_norm": max(episode["max_norm"] for episode in episodes),
    }


def _wins(episodes: list[dict[str, Any]], distinct: int) -> dict[str, float]:
    """An episode that ends without the flag, as a capped one may, is not a win."""
    if not any("won" in episode for episode in episodes):
        return {}
    wins = sum(episode.get("won", False) for episode in episodes)
    low, high = share_interval(wins, len(episodes)) if distinct > 1 else (math.nan, math.nan)
    return {"win_rate": wins / len(episodes), "win_low": low, "win_high": high}


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return table.map(inert).to_csv(index=False, lineterminator="\n")
