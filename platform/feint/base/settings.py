"""The base of every settings model, and the translation of its errors into one line."""

import os
import re
import unicodedata
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from feint.base.errors import InputError, unknown

_DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number")
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not re.fullmatch(rf"{_DECIMAL}(\s*/\s*{_DECIMAL})?", text):
        raise ValueError(f"{value!r} is not a number; write it like 0.03, 1e-3 or 1/255")
    top, _, bottom = text.partition("/")
    try:
        return float(Fraction(top) / Fraction(bottom or 1))
    except ArithmeticError:
        raise ValueError(f"{value!r} is not a finite number") from None


def keyword(value: Any) -> Any:
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def _text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _printable(name: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name) or not name.strip() or len(name.encode()) > 80:
        raise ValueError("a name is one line of 1 to 80 bytes")
    return unicodedata.normalize("NFC", name)


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


ZOO = "zoo:"
"""The start of a policy's name in the zoo."""


def absolute(source: str, base: Path) -> str:
    """A path that any worker can open. A link to a file stays a link, since the files beside it may count."""
    if "://" in source or source.startswith(ZOO):
        return source
    path = base / os.path.expanduser(source)  # noqa: PTH111
    return str(path.parent.resolve() / path.name) if os.path.isfile(path) else os.path.realpath(path)  # noqa: PTH113


Numeric = BeforeValidator(_number)
Keyword = BeforeValidator(keyword)
"""Reads `White-Box` as `white_box`."""
OneOrMany = BeforeValidator(listed)

Name = Annotated[str, BeforeValidator(_text), AfterValidator(_printable)]
Number = Annotated[float, Field(allow_inf_nan=False), Numeric]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
Whole = Annotated[int, Field(ge=0), Numeric]
Count = Annotated[int, Field(ge=1), Numeric]


class Settings(BaseModel):
    """A frozen model that refuses a key it does not know, and suggests the near one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise unknown("key", key, cls.model_fields)
        return data

    @classmethod
    def parse(cls, data: Any) -> Self:
        """Validate what a user wrote. The `InputError` names the first wrong key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    got = f"got {'nothing' if first['input'] is None else repr(first['input'])[:60]}"
    match first["type"]:
        case "value_error":
            text = str(first["ctx"]["error"])
        case "missing":
            text = "is missing; add it"
        case "too_short":
            text = "is empty; give at least one"
        case "model_type" | "dict_type":
            text = f"should be a mapping of `key: value`, {got}"
        case "tuple_type":
            text = f"should be a list such as [a, b], {got}"
        case _:
            text = f"{first['msg'].removeprefix('Input ')}, {got}"
    return f"{key}: {text}" if key else text
