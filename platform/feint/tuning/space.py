"""The values that a swept setting may take."""

import json
import math
from typing import Annotated, Any, Self, TypeAlias

from pydantic import JsonValue, PlainSerializer, PlainValidator, model_validator

from feint.base.errors import InputError
from feint.base.settings import Number, Positive, Settings

MAX_TRIALS = 10_000
Point: TypeAlias = dict[str, JsonValue]
"""A value for each swept key of the suite."""


class Range(Settings):
    """Both ends count. A setting that takes whole numbers gets whole numbers."""

    low: Number
    """The least value."""
    high: Number
    """The greatest value."""
    log: bool = False
    """Draw evenly on a logarithmic scale."""
    step: Positive | None = None
    """Take only `low`, `low` + `step`, and so on. A grid needs it, unless the numbers are whole."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"the range from {self.low:g} to {self.high:g} is empty; put `high` above `low`")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("`log` needs a `low` above 0, and no `step`")
        return self

    def stepped(self, step: float) -> tuple[JsonValue, ...]:
        if (self.high - self.low) / step >= MAX_TRIALS:
            raise InputError(f"it has more than {MAX_TRIALS:,} values, the limit; narrow it, or use `search: random`")
        return tuple(
            tidy(self.low + index * step) for index in range(math.floor((self.high - self.low) / step + 1e-9) + 1)
        )


class WholeRange(Range):
    """Of a setting that takes only whole numbers."""


Dimension: TypeAlias = tuple[JsonValue, ...] | Range


def tidy(number: float) -> float:
    """Without the noise of float arithmetic, and an `int` if it is whole."""
    rounded = float(f"{number:.12g}")
    return int(rounded) if rounded.is_integer() else rounded


def shown(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")


def _dimension(written: Any) -> Dimension:
    if isinstance(written, dict):
        found = Range.parse(written)
        return found.stepped(found.step) if found.step else found
    if written is None or written == []:
        raise InputError("is empty; list its values, or give {low: ..., high: ...}")
    if not isinstance(written, list):
        raise InputError(
            f"list its values in brackets, as in [1, 2], or give {{low: ..., high: ...}}; got {written!r:.40}"
        )
    try:
        return tuple({json.dumps(value): value for value in written}.values())
    except TypeError as error:
        raise InputError(f"holds a value that no setting takes ({error}); put it in quotes") from None


def _written(dimension: Dimension) -> Any:
    return dimension.model_dump(exclude_none=True) if isinstance(dimension, Range) else list(dimension)


DimensionChoice = Annotated[Dimension, PlainValidator(_dimension), PlainSerializer(_written)]
