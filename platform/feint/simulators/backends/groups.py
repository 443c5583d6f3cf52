"""Chooses among the groups of observations that a robot's simulator gives, of which a policy sees only some."""

from collections.abc import Collection

from feint.base.errors import InputError, unknown
from feint.simulators.recipe import Recipe

_USUAL = ("policy", "actor", "state")


def groups_of(recipe: Recipe, offered: Collection[str]) -> tuple[str, ...]:
    """In the order in which they are joined."""
    for name in recipe.groups or ():
        if name not in offered:
            raise unknown("group of observations", name, offered)
    usual = [name for name in _USUAL if name in offered] or list(offered)
    if not recipe.groups and len(usual) != 1:
        raise InputError(
            f"{recipe.name} gives the groups of observations {', '.join(offered)}; name those that the policy sees, "
            f"as in --env '{{id: {recipe.name}, groups: [{next(iter(usual), 'policy')}]}}'"
        )
    return recipe.groups or tuple(usual)
