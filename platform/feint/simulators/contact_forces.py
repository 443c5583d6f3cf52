"""Ant and Humanoid show their contact forces last. With mujoco-py those were real on MuJoCo 1.5, and zero on 2."""

from torch import Tensor

from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe

_FORCES = 84
_WITHOUT, _WITH = ("Ant-v4",), ("Humanoid-v4", "HumanoidStandup-v4")


def with_forces_as_trained(recipe: Recipe, mean: Tensor | None) -> Recipe:
    """It changes only a recipe that stands in for a retired task. `mean` is that of the observations in training.

    Without one, the forces are taken to have been zero.
    """
    stated = "use_contact_forces" in recipe.kwargs or any("pad_zeros" in wrapper for wrapper in recipe.wrappers or ())
    if stated or not (recipe.succeeds or recipe.has_old_body) or recipe.id not in (*_WITHOUT, *_WITH):
        return recipe
    [shown] = spaces_of(recipe.model_copy(update={"wrappers": None}))[0].shape or ()
    start = shown - _FORCES if recipe.id in _WITH else shown
    if mean is None or not mean[start : start + _FORCES].any():
        zeros = {"size": start + _FORCES} | ({"keep": start} if recipe.id in _WITH else {})
        return recipe.model_copy(update={"wrappers": ({"pad_zeros": zeros}, *(recipe.wrappers or ()))})
    if recipe.id in _WITH:
        return recipe
    return recipe.model_copy(update={"kwargs": recipe.kwargs | {"use_contact_forces": True}})
