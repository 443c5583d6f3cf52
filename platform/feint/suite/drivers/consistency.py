"""What an attack achieves under one threat, an attacker can achieve under any threat that contains it."""

from feint.attacks.auto import Auto
from feint.suite.grid.cells import Cell
from feint.threat.containment import lies_within


def is_contained(other: Cell, cell: Cell) -> bool:
    """Whether `cell`, whose attack is `auto`, may count what `other` finds. No two cells contain each other."""
    ours, theirs = cell.threat, other.threat
    if other is cell or other.metric != cell.metric or ours is None or theirs is None:
        return False
    if (other.victim.name, other.defense, other.goal) != (cell.victim.name, cell.defense, cell.goal):
        return False
    if not lies_within(theirs, ours) or not _knows_no_more(other, cell):
        return False
    auto, own = other.attack.attack, cell.attack.attack
    if isinstance(auto, Auto) and isinstance(own, Auto) and lies_within(ours, theirs) and _knows_no_more(cell, other):
        return auto.is_within(own) and not own.is_within(auto)
    return True


def _knows_no_more(other: Cell, cell: Cell) -> bool:
    """A white box is handed the victim, and may train or fetch any substitute."""
    assert cell.threat and other.threat
    order = ("black_box", "query", "white_box")
    ours, theirs = order.index(cell.threat.access), order.index(other.threat.access)
    substitutes = {each.name for each in other.substitutes} <= {each.name for each in cell.substitutes}
    return theirs <= ours and (substitutes or cell.threat.access == "white_box")


def borrowed_label(label: str, origin: Cell, cell: Cell) -> str:
    """Names the threat that the attack ran under, where that is not the cell's."""
    assert cell.threat and origin.threat
    if origin.threat.channel != cell.threat.channel:
        return f"{label} under {origin.threat_name or origin.threat.kind} {origin.threat.eps:.4g} alone"
    if origin.threat.eps != cell.threat.eps:
        label += f" at ε = {origin.threat.eps:.4g}"
    if origin.threat.sensors != cell.threat.sensors:
        label += f" on {', '.join(origin.threat.sensors or ())}"
    if origin.threat.change != cell.threat.change:
        label += f" ({origin.threat.change})"
    if origin.threat.access != cell.threat.access:
        label += f" ({origin.threat.access.replace('_', ' ')})"
    return label
