"""Signs that a policy's gradients mislead, from what attacks did to it."""

from feint.suite.drivers.evaluator import Episodes, per_step

FLAT_SHARE = 0.05
OUTDONE = "queries alone move the action further than gradients do, so the gradients are masked"


def outdone(pgd: Episodes, square: Episodes) -> bool:
    """Both climb the same objective. Where gradients are honest, `pgd` gets at least about as far."""
    flips, shifts = ([per_step(episodes, name) for episodes in (pgd, square)] for name in ("flip_rate", "action_shift"))
    return flips[1] > 1.5 * flips[0] + 0.05 or shifts[1] > 1.5 * shifts[0]
