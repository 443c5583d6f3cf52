"""Knows a mask of legal actions by its name, its size and its values, and draws an action that it allows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import Tensor

from feint.base.trees import Tree, leaves

_SAYS_MASK = r"masks?|masking"
_SAYS_LEGAL = r"legal|valid|avail|availables?|availability|allowed|feasible|possible|permitted|admissible"
_SAYS_ILLEGAL = r"illegal|invalid|unavailable|forbidden|disallowed|masked"
_FILLER = r"actions?|acts?|moves?|choices?|options?|branch|is|get|obs|padding|pad|attention|attn|entity|entities"
BARRING = -1e4
"""A mask may be added to the logits. It is then 0, or at most this."""


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _says(words: list[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)


def is_mask_name(path: str) -> bool:
    """Whether a part of it says so and nothing else: `legal_moves` does, and `contact_mask` does not."""
    telling = f"{_SAYS_MASK}|{_SAYS_LEGAL}|{_SAYS_ILLEGAL}"
    return any(
        _says(words, telling) and all(re.fullmatch(f"{telling}|{_FILLER}", word) for word in words)
        for words in map(_words, path.split("."))
    )


def legal_in(values: Any) -> np.ndarray | None:
    """As flags, if they are flags, or the zeros and huge negatives that are added to logits."""
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        return None
    if np.isin(values, (0, 1)).all():
        return values != 0
    return values == 0 if ((values == 0) | (values <= BARRING)).all() else None


def allowed_by(name: str, flags: np.ndarray) -> np.ndarray:
    """Flat, and turned round if the name says that they flag the illegal actions."""
    return flags.ravel() != _says(_words(name), _SAYS_ILLEGAL)


def choices_in(actions: gymnasium.Space) -> np.ndarray:
    """How many there are for each discrete part of an action."""
    if isinstance(actions, spaces.Discrete):
        return np.ravel(actions.n)
    return np.ravel(actions.nvec) if isinstance(actions, spaces.MultiDiscrete) else np.zeros(0, int)


def covers(size: int, choices: Sequence[int] | np.ndarray) -> bool:
    """Whether that is a number for each discrete action, perhaps with every dimension padded to the longest."""
    return len(choices) > 0 and size in (sum(choices), len(choices) * max(choices))


def may_be_mask(path: str, leaf: gymnasium.Space, actions: gymnasium.Space) -> bool:
    """By its space alone. A picture that is called a mask is a camera's."""
    size = int(np.prod(leaf.shape or ()))
    if not path or not leaf.shape:
        return False
    if covers(size, choices_in(actions)) or size in choices_in(actions):
        return True
    return len(leaf.shape) == 1 and is_mask_name(path) and _says(_words(path), _SAYS_MASK)


def is_mask(path: str, values: np.ndarray, declared: list[dict[str, np.ndarray]]) -> bool:
    """Of a leaf that may be one. `values` are [rows, numbers], and `declared` has the environment's for each row."""
    legal = legal_in(values)
    if legal is None or is_mask_name(path):
        return legal is not None
    return any(size == legal.shape[1] for _, size in declared_within(values, declared))


def declared_within(values: np.ndarray, declared: list[dict[str, np.ndarray]]) -> Iterator[tuple[int, int]]:
    """The start and the size of each run of columns that equals a mask of the environment's, or its opposite."""
    for name in {name for masks in declared for name in masks}:
        rows = [row for row, masks in enumerate(declared) if name in masks]
        size = declared[rows[0]][name].size
        rows = [row for row in rows if declared[row][name].size == size]
        mask = np.array([declared[row][name] for row in rows])
        # Flags that are all alike throughout equal such a mask by chance.
        for start in range(values.shape[1] - size + 1) if mask.any() and not mask.all() else ():
            legal = legal_in(values[rows, start : start + size])
            if legal is not None and ((legal == mask).all() or (legal != mask).all()):
                yield start, size


def declared_masks(env: gymnasium.Env, info: Any) -> dict[str, np.ndarray]:
    """What the environment says is legal now, by a method or in its `info`."""
    given = {f"info.{path}": value for path, value in leaves(info or {}).items() if is_mask_name(path)}
    for method in ("action_masks", "action_mask", "valid_action_mask", "get_action_mask", "get_avail_actions"):
        with suppress(Exception):
            found = env.get_wrapper_attr(method)
            given[method] = found() if callable(found) else found
    masks = {}
    for name, value in given.items():
        with suppress(ValueError, TypeError):
            flat = np.concatenate([np.ravel(part) for part in value])
            if (legal := legal_in(flat)) is not None:
                masks[name] = legal
    return masks


def first_legal(space: gymnasium.Space, batch: Tree) -> np.ndarray | None:
    """For each row of a batch, the first action that a leaf allows whose name says that it is a mask."""
    choices = choices_in(space)
    for path, leaf in leaves(batch).items() if len(choices) else ():
        shape: tuple[int, ...] = getattr(leaf, "shape", ())
        if len(shape) > 1 and covers(int(np.prod(shape[1:])), choices) and is_mask_name(path):
            legal = legal_in(leaf.cpu() if isinstance(leaf, Tensor) else leaf)
            if legal is not None:
                flags = allowed_by(path, legal).reshape(shape[0], -1)
                parts = np.split(flags, len(choices) if flags.shape[1] > choices.sum() else choices.cumsum()[:-1], 1)
                return np.stack([part.argmax(1) for part in parts], 1).reshape(shape[0], *space.shape or ())
    return None


def any_action(space: gymnasium.Space, observation: Tree, declared: Mapping[str, np.ndarray] | None = None) -> Any:
    """A legal one, where anything looks like a mask. Nameless flags that leave no choice may be the last action."""
    choices = choices_in(space)
    if not len(choices):
        return space.sample()
    found = {**(declared or {}), **{path: leaf for path, leaf in leaves(observation).items() if path}}
    for name in sorted(found, key=lambda name: not is_mask_name(name)):
        legal = legal_in(found[name]) if covers(getattr(found[name], "size", 0), choices) else None
        if legal is not None:
            flags = allowed_by(name, legal).astype(np.int8)
            padded = len(flags) > choices.sum()
            rows = flags.reshape(len(choices), -1) if padded else np.split(flags, choices.cumsum()[:-1])
            allowed = tuple(row[:count] for row, count in zip(rows, choices, strict=True))
            if is_mask_name(name) or (all(row.any() for row in allowed) and flags.sum() > len(choices)):
                return space.sample(allowed[0] if isinstance(space, spaces.Discrete) else allowed)
    return space.sample()
