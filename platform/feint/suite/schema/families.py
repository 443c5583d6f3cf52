"""One entry of a suite that stands for several trained policies."""

import math
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from feint.base.errors import InputError
from feint.usercode.named import LABEL, name_of

MAX_POLICIES = 1000
_AXES = ("env", "algorithm", "defense", "seed")


def expanded(sources: Any) -> Any:
    """`x: {train: {algorithm: [dqn, ppo], seed: [0, 1]}}` gives `x-dqn-0`, `x-dqn-1`, `x-ppo-0` and `x-ppo-1`."""
    if not isinstance(sources, dict):
        return sources
    found: dict[Any, Any] = {}
    for family, source in sources.items():
        for name, member in _members(family, source):
            if name in found:
                raise InputError(f"two policies would be named {name!r}; list each value once, or split the entry")
            found[name] = member
    return found


def _members(family: Any, source: Any) -> Iterator[tuple[Any, Any]]:
    train = source.get("train") if isinstance(source, dict) else None
    axes = {key: train[key] for key in _AXES if isinstance(train.get(key), list)} if isinstance(train, dict) else {}
    if not axes:
        yield family, source
        return
    if not 0 < math.prod(map(len, axes.values())) <= MAX_POLICIES:
        raise InputError(f"{family}.train: its lists must give from 1 to {MAX_POLICIES:,} policies")
    for values in product(*axes.values()):
        chosen = {key: None if value == "none" else value for key, value in zip(axes, values, strict=True)}
        name = "-".join([str(family), *(_word(key, value) for key, value in chosen.items())])
        yield name, source | {"train": source["train"] | chosen}


def _word(key: str, value: Any) -> str:
    if key == "env":
        written = value.get("id") if isinstance(value, dict) else value
        return re.sub(r".*[/:]|(NoFrameskip)?-v\d+$", "", str(written)).lower()
    if key == "defense":
        return str((isinstance(value, dict) and value.get(LABEL)) or name_of(value) or "none")
    return str(value)
