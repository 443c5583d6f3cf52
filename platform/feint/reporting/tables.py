"""`episodes.csv` and `results.csv`."""

import json
import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from feint.reporting.records import Record
from feint.reporting.statistics import mean_interval, share_interval
from feint.suite.schema import WORST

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
]
METRICS = [
    *("episodes", "distinct_episodes", "capped_episodes", "mean_return", "std_return", "ci_low", "ci_high"),
    *("win_rate", "win_low", "win_high", "clean_return", "drop", "max_norm", *_PER_STEP, "attack_ms"),
    *("success_rate", "energy", "target_return", "target_low", "target_high", "fit_queries"),
]
PARAMETERS = [*_CELL, "eps_unit", "surface", "quantize", "action_mode", "substitutes", "label", "chosen", "target"]
RESULT_COLUMNS = [*PARAMETERS, "status", *METRICS, "reason", "warning", "fitted", "settings", "device"]
_SINCE_ADDED: Record = {"fitted": "", "transfer": "", "doubts": [], "target": "", "target_episodes": [], "training": {}}
"""What the records of an older run may lack."""
THREAT = ["victim", "access", "norm", "surface", "quantize", "substitutes", "target"]
"""Cells that agree on these differ only in attack and ε."""


def episodes_table(records: Sequence[Record]) -> pd.DataFrame:
    rows = [{key: record[key] for key in _CELL} | episode for record in records for episode in record["episodes"]]
    return pd.DataFrame(rows, columns=EPISODE_COLUMNS)


def results_table(records: Sequence[Record]) -> pd.DataFrame:
    rows = [row | _summary(row["episodes"]) | _aimed(row) for row in (_SINCE_ADDED | record for record in records)]
    cleans = [row for row in rows if row["attack"] == "none"]
    clean = {row["victim"]: row.get("mean_return", math.nan) for row in cleans}
    noise = {_budget(row): row for row in rows if row["attack"] == "random" and _harms(row)}
    white_box: dict[tuple[Any, ...], float] = {}
    for row in rows:
        if row["access"] == "white_box" and _harms(row) and row["attack"] != "random":
            white_box[_budget(row)] = min(row["ci_low"], white_box.get(_budget(row), math.inf))
    for row in rows:
        row["clean_return"] = clean[row["victim"]]
        row["drop"] = row["clean_return"] - row.get("mean_return", math.nan)
        with_access = white_box.get(_budget(row | {"access": "white_box", "substitutes": ""}), math.nan)
        doubts = _warnings(row, noise.get(_budget(row)), with_access) if row["status"] == "ok" else []
        if (
            row["attack"] == "none"
            and len({other["action_mode"] for other in cleans if other["env"] == row["env"]}) > 1
        ):
            doubts.append("victims on this environment differ in action mode, which changes returns by itself")
        row["warning"] = "; ".join(doubts)
        row["settings"] = json.dumps(row["settings"], sort_keys=True)
    return pd.DataFrame(rows, columns=RESULT_COLUMNS)


def _harms(row: Record) -> bool:
    """Whether a lower return is a stronger attack, as it is not when the victim is to follow a policy."""
    return row["status"] == "ok" and row["target"] in ("", WORST)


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


def _budget(row: Record) -> tuple[Any, ...]:
    return (*(row[key] for key in THREAT), row["eps"])


def _summary(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    counts = {
        "episodes": len(episodes),
        "distinct_episodes": len({episode["trajectory"] for episode in episodes}),
        "capped_episodes": sum(episode["ended"] == "capped" for episode in episodes),
    }
    if not episodes:
        return counts
    returns, lengths = [episode["return"] for episode in episodes], [episode["length"] for episode in episodes]
    low, high = mean_interval(returns, counts["distinct_episodes"])
    measured = [
        name for name in (*_PER_STEP, "attack_ms", "success_rate") if any(name in episode for episode in episodes)
    ]
    return {
        **counts,
        **_wins(episodes, counts["distinct_episodes"]),
        **{name: fmean([episode.get(name, 0) for episode in episodes], lengths) for name in measured},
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


def _warnings(row: Record, noise: Record | None, white_box_low: float) -> list[str]:
    """Reasons to doubt a number that is there. Two cells differ if their intervals do not overlap."""
    count, distinct, capped = row["episodes"], row["distinct_episodes"], row["capped_episodes"]
    attacked, flat = row["eps"] > 0, row.get("zero_gradient", 0)
    doubts = {
        f"only {distinct} of {count} episodes differ": distinct < count,
        f"{capped} of {count} episodes reached max_steps": capped > 0,
        f"a transfer: the attack was fitted {row['transfer']}": bool(row["transfer"]),
        "no perturbation reached the victim": attacked and row["max_norm"] == 0,
        f"the gradient was zero at {flat:.0%} of steps": attacked and flat > 0.05,
        "weaker than random noise": noise is not None and row["ci_low"] > noise["ci_high"],
        "stronger than every white-box attack, so those overstate robustness": (
            row["access"] != "white_box" and row["ci_high"] < white_box_low
        ),
    }
    return [*row["doubts"], *(doubt for doubt, holds in doubts.items() if holds)]


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return table.map(inert).to_csv(index=False, lineterminator="\n")
