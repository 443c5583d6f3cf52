"""Observations and memory are trees: a tensor, or dicts and tuples of trees. The first axis is the batch."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from torch import Tensor

Tree: TypeAlias = Any


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to matching leaves. Keys keep the order of `tree`, and `None` is the empty tree."""
    if type(tree) is Tensor:
        return function(tree, *others)
    if isinstance(tree, Mapping):
        return {key: tree_map(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *branches) for branches in zip(tree, *others, strict=True))
    return None if tree is None else function(tree, *others)


def paths(tree: Tree, prefix: str = "") -> Tree:
    """The same tree with each leaf's dotted path in its place. A bare tensor has the path ''."""
    stem = f"{prefix}." if prefix else ""
    if isinstance(tree, Mapping):
        return {key: paths(branch, f"{stem}{key}") for key, branch in tree.items()}
    if isinstance(tree, tuple):
        return tuple(paths(branch, f"{stem}{index}") for index, branch in enumerate(tree))
    return None if tree is None else prefix


def leaves(tree: Tree) -> dict[str, Any]:
    if type(tree) is Tensor:
        return {"": tree}
    found: dict[str, Any] = {}
    tree_map(found.__setitem__, paths(tree), tree)
    return found


def replace(tree: Tree, changed: Mapping[str, Any]) -> Tree:
    """The same tree with the leaves at the given paths exchanged."""
    if type(tree) is Tensor:
        return changed.get("", tree)
    return tree_map(changed.get, paths(tree), tree)
