"""The length of a step, by the names that libraries and users give it."""

from numbers import Real
from typing import Any

_NAMES = ("step_seconds", "step_dt", "control_dt", "dt", "tau")


def stated_seconds(*holders: Any) -> float | None:
    """Of the first that has one."""
    stated = (getattr(holder, name, None) for holder in holders for name in _NAMES)
    numbers = (value.item() if getattr(value, "shape", None) == () else value for value in stated)  # type: ignore[union-attr]
    # It may have been through float32.
    return next((float(f"{float(each):.7g}") for each in numbers if isinstance(each, Real) and float(each) > 0), None)
