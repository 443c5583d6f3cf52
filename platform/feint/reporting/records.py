"""A cell's outcome as plain data. A run keeps these in `cells.json`, and every table is made from them."""

from typing import Any, TypeAlias

from feint.digests import digest
from feint.suite.drivers import Outcome

Record: TypeAlias = dict[str, Any]
THREAT = ["victim", "access", "norm", "surface", "quantize", "substitutes", "target"]
"""Cells that agree on these differ only in attack and ε."""


def record_of(outcome: Outcome) -> Record:
    cell, threat = outcome.cell, outcome.cell.threat
    names = [subject.name for subject in (cell.victim, *cell.substitutes)]
    name = digest([names + [cell.goal] * bool(cell.goal), outcome.settings])[:12]
    return {
        "cell": name,
        "env": cell.victim.recipe.name,
        "victim": cell.victim.name,
        "defense": "none",
        "access": threat.access if threat else "",
        "attack": cell.attack.name,
        "norm": threat.norm if threat else "",
        "eps": threat.eps if threat else 0.0,
        "eps_unit": cell.eps_unit,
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
        "doubts": outcome.doubts if threat else list(cell.victim.traits.doubts),
        "training": outcome.training,
        "status": outcome.status,
        "reason": outcome.reason,
        "settings": outcome.settings,
        "selection": outcome.selection,
        "episodes": outcome.episodes,
    }
