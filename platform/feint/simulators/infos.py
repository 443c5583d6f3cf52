"""What a simulator reports of one step beside its reward: a dict for each row, or a column for each key."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feint.base.errors import StepError

WIN_FLAGS = ("battle_won", "won", "is_success", "success")
FALL_FLAGS = ("fell", "fall", "fallen", "is_fallen", "has_fallen")


class Infos:
    @abstractmethod
    def __getitem__(self, row: int) -> dict[str, Any]:
        """As a single environment gives it."""

    @abstractmethod
    def numbers(self, name: str) -> np.ndarray:
        """[rows], with NaN for a row that has none. The name is dotted where dicts are nested."""

    @abstractmethod
    def won(self) -> np.ndarray:
        """[rows]: 1 or 0 where one of the `WIN_FLAGS` says so, and else NaN."""

    def fell(self, row: int) -> bool | None:
        """None unless one of the `FALL_FLAGS` says."""
        info = self[row]
        flags = (info[flag] for flag in FALL_FLAGS if flag in info)
        return next((bool(flag) for flag in flags if np.isscalar(flag) and flag in (0, 1)), None)


class ByRow(Infos):
    def __init__(self, infos: Sequence[dict[str, Any]]) -> None:
        self._infos = infos

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._infos[row]

    def numbers(self, name: str) -> np.ndarray:
        return np.array([number_in(info, name) for info in self._infos])

    def won(self) -> np.ndarray:
        return np.array(
            [_won(info) if info and not info.keys().isdisjoint(WIN_FLAGS) else np.nan for info in self._infos]
        )


class ByKey(Infos):
    """As in Gymnasium's vector environments, where the flags at `_key` say which entries of `key` were given.

    `columns` are arrays on the host, with an entry for each of the simulator's `size` places, in dicts that may nest.
    `places` are those of the rows. Any other value is about the whole batch, and so belongs to no episode.
    """

    def __init__(self, columns: Mapping[str, Any], size: int, places: np.ndarray) -> None:
        self._columns = columns
        self._size = size
        self._places = places

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._entries(self._columns, self._places[row])

    def numbers(self, name: str) -> np.ndarray:
        values, given = self._column(name)
        numbers = np.full(len(given), np.nan)
        if values.dtype.kind in "biuf" and values.size == len(values) and np.isfinite(values).all():
            numbers[given] = values.ravel()
        else:
            numbers[given] = [_number(value, name) for value in values]
        return numbers

    def won(self) -> np.ndarray:
        won = np.full(len(self._places), np.nan)
        for flag in reversed(WIN_FLAGS):
            if flag in self._columns:
                values, given = self._column(flag)
                won[given] = values.all(tuple(range(1, values.ndim)))
        return won

    def _column(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values that were given, and which rows gave them."""
        holder, key = _holder(self._columns, name)
        if not self._is_column(holder.get(key)):
            return np.zeros(0), np.zeros(len(self._places), bool)
        flags = holder.get(f"_{key}")
        given = np.ones(len(self._places), bool) if flags is None else flags[self._places]
        return holder[key][self._places[given]], given

    def _is_column(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.shape[:1] == (self._size,)

    def _entries(self, columns: Mapping[str, Any], place: int) -> dict[str, Any]:
        entries = {}
        for key, value in columns.items():
            is_flags = str(key).startswith("_") and key[1:] in columns
            if is_flags or (f"_{key}" in columns and not columns[f"_{key}"][place]):
                continue
            if isinstance(value, Mapping):
                entries[key] = self._entries(value, place)
            elif self._is_column(value):
                entries[key] = value[place]
        return entries


def number_in(info: Mapping[str, Any], name: str) -> float:
    """NaN if it has none."""
    holder, key = _holder(info, name)
    return _number(holder.get(key), name)


def _holder(info: Mapping[str, Any], name: str) -> tuple[Mapping[str, Any], str]:
    """The innermost dict on the way to a name, and the key in it."""
    if name in info:
        return info, name
    *outer, key = name.split(".")
    for part in outer:
        inner = info.get(part)
        info = inner if isinstance(inner, Mapping) else {}
    return info, key


def _number(found: Any, name: str) -> float:
    if found is None:
        return np.nan
    array = np.asarray(found)
    if array.size != 1 or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise StepError(f"`{name}` in the info is {found!r:.60}; a metric needs one finite number or flag")
    return float(array.item())


def _won(info: dict[str, Any]) -> float:
    won = next(info[flag] for flag in WIN_FLAGS if flag in info)
    return float(won if isinstance(won, bool) else np.all(won))
