"""Brings a cell that an earlier release stored up to what this one stores, so that no other code knows of releases.

A field that was only added needs nothing here, but a default in `CellRecord`.
"""

import re
from collections.abc import Mapping
from typing import Any


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    cell = dict(stored)
    if cell["attack"] != "none" and not cell.get("channel"):
        cell["channel"] = "observation"
    cell.setdefault("channels", [cell["channel"]] if cell.get("channel") else [])
    if "scored_attack" not in cell:
        settings = cell["settings"]
        cell["scored_attack"] = _winner(cell["chosen"], settings) if cell["chosen"] else settings.get("attack", {})
    return cell


def _winner(label: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of `auto`, which kept only its label. That names the settings that were not the defaults of its day, so it is
    the first candidate that has them. The label of an attack that another cell found has more words."""
    parts = re.fullmatch(r"(\w+)(?:\(([^()]*)\))?", label)
    if parts is None:
        return {}
    stated = re.findall(r"(?:^|, )(\w+)=([^,]*)", parts[2] or "")
    for candidate in ({"name": "none", "version": 1}, *settings.get("candidates", ())):
        if candidate["name"] == parts[1] and all(str(candidate.get(key)) == value for key, value in stated):
            return candidate
    return {}
