"""What is asked of a simulator, and the record of what was written to one."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np

Kind: TypeAlias = Literal[
    "friction", "mass", "center_of_mass", "damping", "armature", "joint_friction", "gain", "zero", "attribute"
]
ALL = "all"


class Quantity(NamedTuple):
    """Numbers of a simulator. They are [targets, axes]: a row for each thing that is named, and usually one column."""

    kind: Kind
    names: tuple[str, ...]
    axes: tuple[int, ...] = (0,)
    is_shared: bool = False
    """Whether all environments of a process hold the same object, so that it may differ only while one steps."""
    shows_at_reset: bool = False
    """Whether the environment's reset depends on it, and must be made again."""


class Reading(NamedTuple):
    labels: list[str]
    """Of the targets."""
    values: np.ndarray
    unit: str = ""


class Edit(NamedTuple):
    """Each number becomes `factor` times what the environment's own reset has left, plus `offset`."""

    quantity: Quantity
    factor: np.ndarray
    offset: np.ndarray
    """These two are [1 or targets, axes]."""

    def of(self, values: np.ndarray) -> np.ndarray:
        return self.factor * values + self.offset


class Written(NamedTuple):
    """It refers to no environment, so it serves for copies too."""

    put: Callable[[gymnasium.Env, Any], None]
    before: Any
    after: Any
