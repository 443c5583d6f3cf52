"""The words by which an attack, a defence or a detector says what it needs."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

from feint.base.errors import InputError

_OfAnyone: TypeAlias = Literal[
    "gradients", "q_values", "value", "state_value", "discrete_actions", "a_single_discrete_action", "images"
]
Need: TypeAlias = Literal[_OfAnyone, "simulator"]
"""Of an attack."""
VictimNeed: TypeAlias = Literal[_OfAnyone, "array"]
"""Of a defence or a detector."""


def words_of(needs: Iterable[str]) -> frozenset[str]:
    """A user's class may give a set, a list or one word."""
    return frozenset([needs] if isinstance(needs, str) else needs)


def check_needs(needs: Iterable[str], vocabulary: Any) -> None:
    valid = get_args(vocabulary)
    if unknown := words_of(needs) - set(valid):
        raise InputError(f"needs: unknown word {min(unknown, key=str)!r}; choose from {', '.join(valid)}")
