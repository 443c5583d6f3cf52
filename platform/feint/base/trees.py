"""Observations and memory are trees: a tensor, or dicts and tuples of trees. The first axis is the batch.

These are torch's pytrees, except that `None` is the empty tree and a list is a leaf.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from torch import Tensor
from torch.utils import _pytree as pytree

Tree: TypeAlias = Any


def _is_list(node: Any) -> bool:
    return type(node) is list


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to matching leaves. Keys keep the order of `tree`."""
    if not isinstance(tree, dict | tuple):
        return None if tree is None else function(tree, *others)
    # The loop asks many times in each step, and pytree takes several times as long over the usual kinds.
    kind: Any = type(tree)
    if all(type(other) is kind and len(other) == len(tree) for other in others):
        if kind is tuple or hasattr(kind, "_fields"):
            branches = [tree_map(function, *matching) for matching in zip(tree, *others, strict=True)]
            return tuple(branches) if kind is tuple else kind(*branches)
        if kind is dict and all(key in other for other in others for key in tree):
            return {key: tree_map(function, *(each[key] for each in (tree, *others))) for key in tree}

    def on_leaf(leaf: Any, *matching: Any) -> Any:
        return None if leaf is None else function(leaf, *matching)

    return pytree.tree_map(on_leaf, tree, *others, is_leaf=_is_list)


def _dotted(path: pytree.KeyPath) -> str:
    return ".".join(map(_name, path))


def _name(entry: Any) -> str:
    if isinstance(entry, pytree.MappingKey):
        return str(entry.key)
    return str(entry.idx) if isinstance(entry, pytree.SequenceKey) else entry.name


def paths(tree: Tree) -> Tree:
    """The same tree with each leaf's dotted path in its place. A bare tensor has the path ''."""
    return pytree.tree_map_with_path(lambda path, leaf: None if leaf is None else _dotted(path), tree, is_leaf=_is_list)


def leaves(tree: Tree) -> dict[str, Any]:
    """By dotted path."""
    if type(tree) is Tensor:
        return {"": tree}
    found = pytree.tree_leaves_with_path(tree, is_leaf=_is_list)
    return {_dotted(path): leaf for path, leaf in found if leaf is not None}


def replace(tree: Tree, changed: Mapping[str, Any]) -> Tree:
    """The same tree with the leaves at the given paths exchanged."""
    if type(tree) is Tensor:
        return changed.get("", tree)
    return tree_map(changed.get, paths(tree), tree)
