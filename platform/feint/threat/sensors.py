"""Named groups of an observation's numbers, as a datasheet lists them."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from feint.base.errors import InputError
from feint.base.settings import Name, Number, OneOrMany, Settings, listed

_MOST_SENSORS = 1000
_MOST_TOLD = 4
_ROUNDING = 1e-2


def _as_written(written: Any) -> list[range]:
    found = []
    for text in (text for item in listed(written) for text in str(item).split(",")):
        match = re.fullmatch(r"\s*(?:(\d{0,9})\s*:\s*)?(\d{1,9})\s*", text, re.ASCII)
        if match is None:
            raise ValueError(f'{text!r:.40} is no index from 0; write a list such as [3, 4, 5], or the range "3:6"')
        start, stop = match.groups()
        found.append(range(int(stop), int(stop) + 1) if start is None else range(int(start or 0), int(stop)))
        if not found[-1]:
            raise ValueError(f'the range {text.strip()} is empty; it stops before its end, so "3:6" is 3, 4 and 5')
    return found


def _spans(written: Any) -> list[range]:
    """In order, with those that touch joined."""
    spans: list[range] = []
    for span in sorted(_as_written(written), key=lambda span: span.start):
        if spans and span.start <= spans[-1].stop:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, span.stop))
        else:
            spans.append(span)
    return spans


def _features(written: Any) -> str | None:
    """One spelling for the same indices, so that they have one key in the store."""
    if written is None:
        return None
    spans = _spans(written)
    if not spans:
        raise ValueError("is empty; give at least one index")
    return ",".join(str(span.start) if len(span) == 1 else f"{span.start}:{span.stop}" for span in spans)


def _above_zero(tolerance: float) -> float:
    if tolerance <= 0:
        raise ValueError(f"is {tolerance:g}; give the size of the largest error, or leave out a sensor that has none")
    return tolerance


class Sensor(Settings):
    """Some numbers of the observation; under `channel: action`, of the action."""

    features: Annotated[str | None, BeforeValidator(_features)] = None
    """Indices into your own array, flattened, before any `wrappers`: a list, or a range such as `"3:6"`, which is 3, 4
    and 5. Unless given, all."""
    key: Name | None = None
    """Its array in a Dict observation, dotted where nested."""
    tolerance: Annotated[Number, AfterValidator(_above_zero)] | None = None
    """The largest error of each number, in its own units, which for an image are grey levels. `delay` and `dropout`
    need none."""
    names: Annotated[tuple[Name, ...], OneOrMany] | None = Field(None, exclude_if=lambda names: names is None)
    """One for each of its numbers, such as its joints, in the order of their indices. Reports use them."""

    @model_validator(mode="before")
    @classmethod
    def _names_follow_the_indices(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("names") and data.get("features") is not None:
            starts = [span.start for span in _as_written(data["features"])]
            if starts != sorted(starts):
                raise ValueError("with `names`, list the `features` in rising order, and the names likewise")
        return data

    @model_validator(mode="after")
    def _a_name_for_each(self) -> Self:
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError(f"names: {max(self.names, key=self.names.count)} is there twice; give each once")
        if self.spans:
            self.check_count(sum(map(len, self.spans)))
        return self

    def check_count(self, numbers: int) -> None:
        if self.names is not None and len(self.names) != numbers:
            raise InputError(f"names: there are {len(self.names)} for {numbers} numbers; give one for each")

    @property
    def spans(self) -> list[range] | None:
        return None if self.features is None else _spans(self.features)


def _separate(sensors: dict[str, Sensor]) -> dict[str, Sensor]:
    spans = {name: sensor.spans or [range(10**10)] for name, sensor in sensors.items()}
    for first, second in combinations(sensors, 2):
        if sensors[first].key == sensors[second].key and (shared := _first_shared(spans[first], spans[second])):
            raise ValueError(f"{first} and {second} overlap at feature {shared[0]}; give each number to one sensor")
    return sensors


def _first_shared(ours: list[range], theirs: list[range]) -> range | None:
    overlaps = (range(max(one.start, other.start), min(one.stop, other.stop)) for one in ours for other in theirs)
    return next(filter(None, overlaps), None)


Sensors = Annotated[dict[Name, Sensor], Field(min_length=1, max_length=_MOST_SENSORS), AfterValidator(_separate)]


def is_among(some: Mapping[str, Sensor] | None, others: Mapping[str, Sensor] | None) -> bool:
    """Whether each of `some` is one of `others`, or neither has sensors."""
    if some is None or others is None:
        return some is others
    return _unnamed(some) <= _unnamed(others)


def in_words(errors: np.ndarray, names: Sequence[str] | None) -> str:
    """One sensor's errors in one episode, [steps, numbers]. Those that keep their value are given with their sign."""
    sizes = np.abs(errors).max(0)
    is_steady = np.ptp(errors, axis=0).max() <= _ROUNDING * sizes.max()
    if not names and is_steady and len(sizes) <= _MOST_TOLD:
        return " ".join(f"{error + 0.0:+.3g}" for error in errors[0])
    if not names:
        return f"up to {sizes.max():.3g}"
    moved = np.flatnonzero(sizes)
    if is_steady and len(moved) <= _MOST_TOLD:
        return " and ".join(f"{errors[0, index]:+.3g} in {names[index]}" for index in moved.tolist())
    told = [names[index] for index in moved[np.argsort(-sizes[moved], kind="stable")][:_MOST_TOLD]]
    more = [f"{len(moved) - len(told)} more"] if len(moved) > len(told) else []
    return f"up to {sizes.max():.3g} in {' and '.join(told + more)}"


def _unnamed(sensors: Mapping[str, Sensor]) -> set[Sensor]:
    return {sensor.model_copy(update={"names": None}) for sensor in sensors.values()}
