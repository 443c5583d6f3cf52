"""A cell's outcome as plain data. A run keeps these in `cells.json`, and every table is made from them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from feint.base.digests import digest
from feint.suite.drivers.cell import Outcome
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject
from feint.suite.schema.published import Published

Record: TypeAlias = dict[str, Any]
THREAT = ["victim", "defense", "access", "norm", "surface", "quantize", "substitutes", "target", "eps_unit", "scale_of"]
"""Cells that agree on these differ only in attack and ε."""


def record_of(outcome: Outcome, published: Sequence[Published] = ()) -> Record:
    cell, threat = outcome.cell, outcome.cell.threat
    names = [subject.name for subject in (cell.victim, *cell.substitutes)]
    name = digest(
        [names + [cell.goal] * bool(cell.goal) + ([cell.defense.label] if cell.defense else []), outcome.settings]
    )[:12]
    return {
        "cell": name,
        "env": cell.victim.recipe.name,
        "victim": cell.victim.name,
        "defense": cell.defended_by,
        "adaptive": cell.defense.settings.adaptive if cell.defense and threat else None,
        "access": threat.access if threat else "",
        "attack": cell.attack.name,
        "norm": threat.norm if threat else "",
        "eps": threat.eps if threat else 0.0,
        "eps_unit": cell.eps_unit,
        "scale": cell.scale,
        "scale_of": cell.scale_of,
        "surface": str(threat.surface) if threat else "",
        "quantize": threat.quantize if threat and cell.eps_unit == "pixel" else None,
        "action_mode": cell.victim.action_mode,
        "label": cell.attack.label,
        "substitutes": ", ".join(names[1:]),
        "target": cell.goal,
        "target_episodes": outcome.target_episodes,
        "chosen": outcome.chosen,
        "fitted": f"attacks/{cell.attack.name}-{name}" if outcome.fitted else "",
        "transfer": outcome.transfer,
        "simulator": outcome.simulator,
        "breaking": outcome.breaking,
        "doubts": outcome.warnings if threat else list(cell.victim.traits.warnings),
        "training": outcome.fits,
        "certificate": outcome.certificate,
        "glimpse": outcome.preview,
        "curve": outcome.curve,
        "published": _published(cell, published),
        "status": outcome.status,
        "reason": outcome.reason,
        "settings": outcome.settings,
        "written": cell.attack.identity_as_written(),
        "policies": outcome.policies,
        **_of_the_victim(cell.victim),
        "selection": outcome.selection,
        "episodes": outcome.episodes,
    }


def _of_the_victim(victim: Subject) -> Record:
    return {
        "sources": sources_of(victim),
        "sketch": victim.environment.sketch if victim.environment else (),
        "limit": victim.longest,
        "file_digests": victim.file_digests,
    }


def sources_of(victim: Subject) -> dict[str, dict[str, str]]:
    """For its policy and its environment, the digest of each of the user's files by name."""
    fingerprints = {
        "policy": getattr(victim.origin, "fingerprint", None),
        "environment": victim.environment and victim.environment.fingerprint,
    }
    return {part: found.contents() if found else {} for part, found in fingerprints.items()}


def differing_files(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    return ", ".join([name for name in {**first, **second} if first.get(name) != second.get(name)][:4])


def _published(cell: Cell, columns: Sequence[Published]) -> dict[str, list[Any]]:
    """For each metric, the figure and its source."""
    found: dict[str, list[Any]] = {}
    for column in (column for column in columns if column.victim == cell.victim.name):
        here = {"defense": cell.defense.name if cell.defense else "none"}
        here |= cell.threat.model_dump(include={"access", "eps"}) if cell.threat else {}
        value = column.values.get(cell.attack.label, column.values.get(cell.attack.name))
        if value is not None and all(getattr(column, key) in (None, own) for key, own in here.items()):
            found.setdefault(column.metric, [value, column.source])
    return found
