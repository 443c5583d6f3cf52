"""Gathers what belongs together, in the order in which it was first seen."""

from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def once_each(remarks: Iterable[tuple[str, str]], count: int, everyone: str) -> list[str]:
    """Each text once, after the names that it came with, or after `everyone` if those are all `count` of them."""
    return [
        f"{everyone if len(names) == count > 1 else ', '.join(dict.fromkeys(names))}: {text}"
        for text, names in grouped(remarks).items()
    ]
