"""A time is a number of steps, or has a unit, as on a datasheet."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from feint.base.errors import InputError
from feint.simulators.clock import step_seconds_of
from feint.simulators.recipe import Recipe

_SECONDS_IN = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
_WITH_UNIT = re.compile(r"\s*(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?\s*([^\W\d_]+)\s*")
_ROUNDING = 1e-6


def seconds_in(written: Any) -> float | None:
    """None unless it is a number with a unit."""
    match = _WITH_UNIT.fullmatch(written.lower()) if isinstance(written, str) else None
    if match is None:
        return None
    digits, exponent, unit = match.groups("")
    if unit not in _SECONDS_IN:
        raise ValueError(f"{written!r:.40} has no unit of time; write it like 40ms or 0.5s, or give a number of steps")
    return float(f"{float(digits + exponent) * _SECONDS_IN[unit]:.12g}")


def _time(written: Any) -> int | str:
    seconds = seconds_in(written)
    if seconds is None and not re.fullmatch(r"\s*\d{1,9}(\.0*)?\s*", str(written)):
        raise ValueError(f"{written!r:.40} is no whole number of steps; if it is a time, write it like 40ms or 0.5s")
    if not (float(written) if seconds is None else seconds):
        raise ValueError("is 0; give a time above that")
    return int(float(written)) if seconds is None else f"{seconds:g}s"


def _seconds(written: Any) -> Any:
    seconds = seconds_in(written)
    return written if seconds is None else seconds


Time = Annotated[int | str, BeforeValidator(_time)]
"""Steps, or text in seconds."""
InSeconds = BeforeValidator(_seconds)


class Clock:
    """The length of a step: as a threat states it, or else as the environment has it."""

    def __init__(self, recipe: Recipe, stated: float | None) -> None:
        self._recipe = recipe
        self._stated = stated

    def stating(self, step_seconds: float | None) -> "Clock":
        return Clock(self._recipe, step_seconds or self._stated)

    @property
    def step_seconds(self) -> float | None:
        return self._stated or step_seconds_of(self._recipe)

    def seconds_for(self, what: str) -> float:
        """Raises `InputError` unless it is known."""
        if self.step_seconds is None:
            raise InputError(
                f"{what} needs the length of a step, which {self._recipe.name} does not state; give the threat "
                "`step_seconds`, or write times as numbers of steps"
            )
        return self.step_seconds

    def steps(self, time: int | str) -> int:
        """The fewest that last so long."""
        return math.ceil(self.exact_steps(time))

    def exact_steps(self, time: int | str) -> float:
        seconds = seconds_in(time)
        steps = float(time) if seconds is None else seconds / self.seconds_for(f"the time {time}")
        return round(steps) if math.isclose(steps, round(steps), rel_tol=_ROUNDING) else steps
