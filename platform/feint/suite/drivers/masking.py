"""Signs that a policy's gradients mislead, from what attacks did to it."""

from collections.abc import Mapping
from typing import Any

from feint.attacks import ATTACKS
from feint.suite.drivers.evaluator import Episodes, per_step

FLAT_SHARE = 0.05
OUTDONE = "queries alone move the action further than gradients do, so the gradients are masked"


def probe_of(name: str, identity: Mapping[str, Any]) -> str | None:
    """The `masking_probe` of the attack with this name and identity, if it climbs its usual objective."""
    if name not in ATTACKS.names() or "code" in identity or identity.get("objective"):
        return None
    return ATTACKS[name].masking_probe


def outdone(by_gradients: Episodes, by_queries: Episodes) -> bool:
    """Both climb the same objective. Where gradients are honest, they get at least about as far."""
    flips_more = per_step(by_queries, "flip_rate") > 1.5 * per_step(by_gradients, "flip_rate") + 0.05
    shifts_more = per_step(by_queries, "action_shift") > 1.5 * per_step(by_gradients, "action_shift")
    return flips_more or shifts_more
