"""What an attack achieves under one threat, an attacker can achieve under any threat that contains it."""

from feint.attacks.auto import Auto
from feint.suite.grid.cells import Cell


def is_contained(other: Cell, cell: Cell) -> bool:
    """Whether `cell`, whose attack is `auto`, may count what `other` finds. No two cells contain each other."""
    ours, theirs = cell.threat, other.threat
    if other is cell or ours is None or theirs is None or theirs.eps > ours.eps:
        return False
    if (other.victim.name, other.defense, other.goal) != (cell.victim.name, cell.defense, cell.goal):
        return False
    if theirs.model_copy(update={"eps": ours.eps, "access": ours.access}) != ours or not _knows_no_more(other, cell):
        return False
    auto, own = other.attack.attack, cell.attack.attack
    if isinstance(auto, Auto) and isinstance(own, Auto) and theirs.eps == ours.eps and _knows_no_more(cell, other):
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
    if origin.threat.eps != cell.threat.eps:
        label += f" at ε = {origin.threat.eps:.4g}"
    if origin.threat.access != cell.threat.access:
        label += f" ({origin.threat.access.replace('_', ' ')})"
    return label
