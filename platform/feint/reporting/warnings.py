"""Reasons to doubt a number that is there. Two cells differ if their intervals do not overlap."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from feint.reporting.records import THREAT, Record
from feint.suite.drivers import masking
from feint.suite.schema.keys import WORST

_FAR = 0.2


class Warnings:
    """`rows` are records with their summaries, but for `played`, which holds their episodes."""

    def __init__(self, rows: Sequence[Record]) -> None:
        self._modes: dict[str, set[str]] = defaultdict(set)
        self._budgets: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        self._curves: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        for row in rows:
            if row["attack"] == "none":
                self._modes[row["env"]].add(row["action_mode"])
            # A lower return is no stronger attack when the victim is to follow a policy.
            elif row["status"] == "ok" and row["target"] in ("", WORST):
                self._budgets[_key(row, "eps")].append(row)
                self._curves[_key(row, "label")].append(row)

    def about(self, row: Record) -> list[str]:
        found = (
            [*row["doubts"], *_own(row), *_far_from_published(row), *self._beside_others(row)]
            if row["status"] == "ok"
            else []
        )
        if row["attack"] == "none" and len(self._modes[row["env"]]) > 1:
            found.append("victims on this environment differ in action mode, which changes returns by itself")
        return list(dict.fromkeys(found))

    def _beside_others(self, row: Record) -> list[str]:
        peers = self._budgets.get(_key(row, "eps"), [])
        with_access = self._budgets.get(_key(row | {"access": "white_box", "substitutes": ""}, "eps"), [])
        white_box = [other["ci_low"] for other in with_access if other["attack"] != "random"]
        smaller = [other for other in self._curves.get(_key(row, "label"), []) if other["eps"] < row["eps"]]
        warnings = {
            "weaker than random noise": any(p["attack"] == "random" and row["ci_low"] > p["ci_high"] for p in peers),
            "stronger than every white-box attack, so those overstate robustness": (
                row["access"] != "white_box" and white_box and all(row["ci_high"] < low for low in white_box)
            ),
            "the return is higher than at a smaller ε, so the attack is not using its budget well": (
                row["attack"] != "random" and any(row["ci_low"] > other["ci_high"] for other in smaller)
            ),
            masking.OUTDONE: row["attack"] == "pgd"
            and any(p["attack"] == "square" and masking.outdone(row["played"], p["played"]) for p in peers),
        }
        return [warning for warning, holds in warnings.items() if holds]


def _key(row: Record, more: str) -> tuple[Any, ...]:
    return tuple(row[key] for key in (*THREAT, more))


def _own(row: Record) -> list[str]:
    count, distinct, capped = row["episodes"], row["distinct_episodes"], row["capped_episodes"]
    attacked, flat = row["eps"] > 0, row.get("zero_gradient", 0)
    out_of_bounds = sum(episode.get("steps_outside", 0) for episode in row["played"])
    warnings = {
        f"only {distinct} of {count} episodes differ": distinct < count,
        f"{capped} of {count} episodes reached max_steps": capped > 0,
        f"a transfer: the attack was fitted {row['transfer']}": bool(row["transfer"]),
        "no perturbation reached the victim": attacked and row["max_norm"] == 0 and row["chosen"] != "none",
        f"at {out_of_bounds} steps the observation was outside its Box, which may cut the attack short": out_of_bounds
        > 0,
        f"the gradient was zero at {flat:.0%} of steps": attacked and flat > masking.FLAT_SHARE,
        f"no certificate: {row['certificate'].get('reason')}": "reason" in row["certificate"],
        "no breaking budget, since the victim is no better than random actions": (
            row["breaking"] and not row["breaking"]["curve"]
        ),
    }
    return [warning for warning, holds in warnings.items() if holds]


def _far_from_published(row: Record) -> list[str]:
    """A figure that names no defence stands beside the defended cells too, and is not of those."""
    if row["attack"] != "none" or "mean_return" not in row["papers"] or row["defense"] != "none":
        return []
    figure, source = row["papers"]["mean_return"]
    ends = [end for end in (row["ci_low"], row["mean_return"], row["ci_high"]) if not math.isnan(end)]
    if min(ends) - _FAR * abs(figure) <= figure <= max(ends) + _FAR * abs(figure):
        return []
    return [f"the clean return is far from the published {figure:g} ({source}), so it may not be run as it was there"]
