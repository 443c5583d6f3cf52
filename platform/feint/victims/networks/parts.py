"""Keeps rows apart in the user's own parts of a library's policy, such as a features extractor."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from feint.base.origins import origin_of_module
from feint.base.trees import Tree, leaves
from feint.victims.graph.dependence import keeps_rows_apart
from feint.victims.inspection import probes
from feint.victims.networks.attributes import changes
from feint.victims.networks.network import copied, each_row
from feint.victims.networks.policy import NetworkPolicy
from feint.victims.policy import Policy

_ROWS = 11


def separate_rows(policy: Policy) -> None:
    """From now on, each such part that may mix the rows of a batch is called on one at a time."""
    # These have been shown to keep rows apart as a whole.
    parts = {} if type(policy).forward is NetworkPolicy.forward else dict(_own_parts(policy, ""))
    if not parts:
        return
    given: dict[nn.Module, Tree] = {}

    def note(part: nn.Module, arguments: Tree, keywords: dict[str, Any], returned: Tree) -> None:
        if _is_a_batch(arguments) and _is_a_batch(returned) and not keywords:
            given[part] = copied(arguments)

    # A policy that raises is refused later, in better words.
    with ExitStack() as hooks, changes(policy), torch.no_grad(), suppress(Exception):
        for part in parts:
            hooks.enter_context(part.register_forward_hook(note, with_kwargs=True))
        policy(probes(policy.recipe, _ROWS), policy.initial_memory(_ROWS))
    for part, arguments in given.items():
        with changes(part):
            is_apart = keeps_rows_apart(partial(_forward, part), arguments)
        if not is_apart:
            part.forward = partial(_row_by_row, part)
            policy.notices += (f"its part {parts[part]} is run on one observation at a time, which is slower",)


def _own_parts(module: nn.Module, prefix: str) -> Iterator[tuple[nn.Module, str]]:
    for name, child in module.named_children():
        yield from _own_parts(child, f"{prefix}{name}.")
        if origin_of_module(type(child).__module__) != "library" and "forward" not in vars(child):
            yield child, f"{prefix}{name}"


def _is_a_batch(arguments: Tree) -> bool:
    found = list(leaves(arguments).values())
    return bool(found) and all(isinstance(leaf, Tensor) and leaf.shape[:1] == (_ROWS,) for leaf in found)


def _forward(part: nn.Module, arguments: Tree) -> Any:
    return type(part).forward(part, *arguments)


def _row_by_row(part: nn.Module, *arguments: Tree) -> Any:
    rows = [_forward(part, row) for row in each_row(arguments)]
    return pytree.tree_map(lambda *tensors: torch.cat(tensors), *rows)
