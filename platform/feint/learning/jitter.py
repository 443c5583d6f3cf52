"""Random shifts of images, under which a perturbation has to keep working."""

import gymnasium
import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from feint.base.trees import Tree, tree_map
from feint.rollout.arena import Arena
from feint.simulators.spaces import Picture, is_image, space_tree


def jittered(observation: Tree, arena: Arena, reach: int, rng: np.random.Generator) -> Tree:
    """Each image moves by up to `reach` pixels on each axis, and its border repeats."""

    def moved(space: gymnasium.Space, leaf: Tensor) -> Tensor:
        if not (reach and space.shape and is_image(space)):
            return leaf
        picture = Picture.of(space.shape, arena.recipe.stacked)
        (left, top) = rng.integers(2 * reach + 1, size=2)
        (_, height, width) = picture.planes
        padded = pad(picture.to_planes(leaf), [reach] * 4, mode="replicate")
        return picture.from_planes(padded[..., top : top + height, left : left + width])

    return tree_map(moved, space_tree(arena.spaces[0]), observation)
