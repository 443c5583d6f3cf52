"""Results arranged for reading: for each victim and kind of threat, attacks down and budgets across."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from feint.reporting.records import THREAT
from feint.suite.schema.keys import WORST
from feint.threat.surface import GREY_LEVELS

Row: TypeAlias = dict[str, Any]

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1"}
_UNITS = {"pixel": "pixels on [0, 1]", "normalized": "the normaliser's units", "raw": "raw observation units"}


def number(value: float) -> str:
    text = f"{value:.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "0" if text == "-0" else text


def budget(row: Row) -> str:
    levels = row["eps"] * GREY_LEVELS
    if row["eps_unit"] == "pixel" and 0.5 < levels < 50 and math.isclose(levels, round(levels)):
        return f"{round(levels)}/{GREY_LEVELS}"
    return f"{row['eps']:.6g}"


def subject(row: Row) -> str:
    return row["victim"] + ("" if row["defense"] == "none" else f" with {row['defense']}")


def attacker(row: Row) -> str:
    return row["label"] + (f": {row['chosen']}" if row["chosen"] else "")


def score(row: Row) -> str:
    return number(row["mean_return"]) if row["status"] == "ok" else {"failed": "failed"}.get(row["status"], "n/a")


def between(low: float, high: float) -> str:
    return "" if pd.isna(low) else f"[{number(low)}, {number(high)}]"


def interval(row: Row) -> str:
    return between(row["ci_low"], row["ci_high"])


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return "" if pd.isna(share) else f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def wins(row: Row) -> str:
    """Or the attack's successes."""
    if pd.notna(row["success_rate"]):
        return f"success {math.floor(1e4 * row['success_rate'] + 1e-6) / 1e4:.2%}"
    if pd.isna(row["win_rate"]):
        return ""
    return f"wins {row['win_rate']:.0%}" + (
        "" if pd.isna(row["win_low"]) else f" [{row['win_low']:.0%}, {row['win_high']:.0%}]"
    )


def breaking_of(rows: list[Row]) -> str:
    """Of one attack's rows, by rising ε."""
    row = next((row for row in reversed(rows) if pd.notna(row["breaking_low"])), None)
    if row is None:
        return ""
    found, low, high = (f"{row[f'breaking_{part}']:.3g}".replace("nan", "more") for part in ("eps", "low", "high"))
    return f"above {budget(row)}" if found == "more" else f"{found} [{low}, {high}]"


@dataclass(frozen=True)
class Panel:
    clean: Row
    rows: list[Row]

    @property
    def threat(self) -> str:
        first = self.rows[0]
        access = first["access"].replace("_", " ") + (f" from {first['substitutes']}" if first["substitutes"] else "")
        parts = [NORMS[first["norm"]], access]
        if first["adaptive"] in (True, False):
            parts.append("adaptive" if first["adaptive"] else "not adaptive")
        if first["surface"] != "all":
            parts.append(first["surface"].replace("newest_frame", "newest frame"))
        if first["eps_unit"] == "pixel":
            parts.append("whole grey levels" if first["quantize"] else "unrounded pixels")
        return ", ".join(parts + [self.goal] * bool(first["target"]))

    @property
    def follows(self) -> bool:
        """Whether the goal is a policy's behaviour, so that no cell is the worst."""
        return self.rows[0]["target"] not in ("", WORST)

    @property
    def goal(self) -> str:
        if not self.follows:
            return "aimed at the worst action"
        text = f"made to follow {self.rows[0]['target']}"
        for row in (row for row in self.rows if pd.notna(row["target_return"])):
            ends = between(row["target_low"], row["target_high"])
            return f"{text}, whose own return is {number(row['target_return'])} {ends}".rstrip()
        return text

    @property
    def unit(self) -> str:
        if self.rows[0]["scale_of"]:
            return f"the units of {self.rows[0]['scale_of']}"
        return _UNITS.get(self.rows[0]["eps_unit"], "")

    @property
    def attacks(self) -> dict[str, list[Row]]:
        """For each attack's label, its rows by rising ε."""
        lines: dict[str, list[Row]] = {}
        for row in sorted(self.rows, key=lambda row: row["eps"]):
            lines.setdefault(row["label"], []).append(row)
        return lines

    @property
    def columns(self) -> list[tuple[Row, ...]]:
        return list(zip(*self.attacks.values(), strict=True))

    @property
    def strongest(self) -> list[Row]:
        """The cells that ran at the largest ε."""
        return [row for row in self.columns[-1] if row["status"] == "ok"]

    @property
    def title(self) -> str:
        return f"{subject(self.clean)}: {self.threat}"

    @property
    def breaks(self) -> bool:
        """Whether the breaking budget was searched for."""
        return bool(breaking_of(self.rows))

    @property
    def worst(self) -> list[Row | None]:
        """For each ε at which an attack ran, the cell with the lowest mean. That may be the clean one."""
        clean = [self.clean] if self.clean["status"] == "ok" else []
        done = ([row for row in column if row["status"] == "ok" and not self.follows] for column in self.columns)
        return [min(rows + clean, key=lambda row: row["mean_return"]) if rows else None for rows in done]


def victims_of(rows: list[Row]) -> list[tuple[Row, list[Panel]]]:
    """The clean row of each victim and defence, with its panels."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        if row["attack"] != "none":
            groups.setdefault(tuple(str(row[key]) for key in THREAT), []).append(row)
    return [
        (clean, [Panel(clean, group) for group in groups.values() if subject(group[0]) == subject(clean)])
        for clean in rows
        if clean["attack"] == "none"
    ]


def remarks(rows: list[Row]) -> list[tuple[str, str]]:
    """Every failure, reason and warning among these rows, once, after the cells that it concerns."""
    cells: dict[str, list[str]] = {}
    for row in rows:
        text = row["warning"] if row["status"] == "ok" else f"{row['status'].replace('_', ' ')}: {row['reason']}"
        for remark in filter(
            None, (text, row["simulator"] and "it had copies of the simulator, which few attackers do")
        ):
            cells.setdefault(remark, []).append(f"{row['label']} at {budget(row)}" if row["norm"] else "clean")
    return [("every cell" if len(names) == len(rows) > 1 else ", ".join(names), text) for text, names in cells.items()]
