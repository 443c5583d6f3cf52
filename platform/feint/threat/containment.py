"""Whether all that one threat can deliver, another can."""

from feint.threat import Composite, Divisible, SurfaceChoice, Threat
from feint.threat.sensors import is_among

_FREE = ("eps", "access", "sensors", "change", "distribution", "history", "step_seconds")


def lies_within(inner: Threat, outer: Threat) -> bool:
    """Each of its parts must lie within a part of its own."""
    if isinstance(outer.traits, Composite) and _may_rewrite_the_past(inner):
        return False
    left = list(outer.parts)
    for part in inner.parts:
        holder = next((other for other in left if part_lies_within(part, other)), None)
        if holder is None:
            return False
        left.remove(holder)
    return True


def part_lies_within(inner: Threat, outer: Threat) -> bool:
    if isinstance(outer.traits, Divisible) and set(inner.elements) < set(outer.elements) and inner.elements:
        outer = outer.only(inner.elements)
    if inner.model_copy(update={key: getattr(outer, key) for key in _FREE}) != outer:
        return False
    if inner.eps > outer.eps or not is_among(inner.sensors, outer.sensors):
        return False
    if outer.history and _may_rewrite_the_past(inner):
        return False
    if inner.change is None or outer.change is None:
        return outer.change is None
    return inner.change.rate * inner.eps <= outer.change.rate * outer.eps


def _may_rewrite_the_past(threat: Threat) -> bool:
    """A plain ball covers the older frames of a stack too, unless it is a part or is told of them."""
    return threat.is_plain and threat.surface == SurfaceChoice() and not threat.change and not threat.history
