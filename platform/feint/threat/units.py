"""The raw length of one unit of ε on a vector, as a tree like the observation or as one list of numbers."""

import gymnasium
import numpy as np
import torch

from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.simulators.layout import Layout
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import is_image, space_tree
from feint.threat import Threat
from feint.threat.surface import Surface


def _vectors(space: gymnasium.Space) -> dict[str, gymnasium.spaces.Box]:
    found = leaves(space_tree(space)).items()
    return {path: box for path, box in found if isinstance(box, gymnasium.spaces.Box) and not is_image(box)}


def surface_in(
    threat: Threat,
    recipe: Recipe,
    space: gymnasium.Space,
    victims_own: Tree,
    with_past: bool = False,
    lasting: bool = False,
) -> Surface:
    """`space` is of the recipe's observations, and `victims_own` the deviation of its normaliser, if it has one."""
    units = _units_under(threat, space, victims_own)
    layout = Layout(space, recipe, threat.masks or (), threat.history)
    lasting = lasting or threat.change is not None or threat.history is not None
    return Surface(
        space, threat.surface, units, recipe.stacked, threat.sensors, layout, lasting=lasting, with_past=with_past
    )


def _units_under(threat: Threat, space: gymnasium.Space, victims_own: Tree) -> Tree:
    """None stands for a length of 1."""
    if threat.scale is None:
        return None if threat.units == "raw" else victims_own
    boxes = _vectors(space)
    sizes = [box.low.size for box in boxes.values()]
    if sum(sizes) != len(threat.scale):
        raise InputError(
            f"the scale has {len(threat.scale)} numbers, and the observation {sum(sizes)}; give a run like this"
        )
    parts = torch.tensor(threat.scale, dtype=torch.float64, device="cpu").split(sizes)
    return {path: part.view(box.shape) for (path, box), part in zip(boxes.items(), parts, strict=True)}


def listed_units(space: gymnasium.Space, units: Tree) -> tuple[float, ...] | None:
    """A length for each number of the observation that is no pixel, in the space's order."""
    if units is None:
        return None
    found = leaves(units)
    parts = (np.broadcast_to(found.get(path, 1.0), box.shape) for path, box in _vectors(space).items())
    return tuple(float(length) for part in parts for length in part.ravel()) or None
