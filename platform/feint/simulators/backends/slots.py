"""Rows that come and go, on a library whose simulators have a fixed number of places.

A *bank* is one such simulator. A row holds a place in a bank from its first step until the caller drops it. A place
without a row is *idle*: the library may go on playing there, and nothing of that is ever reported.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from feint.base.devices import Rows, take_rows, to_host
from feint.base.trees import Tree, tree_map
from feint.simulators.infos import Infos
from feint.simulators.protocol import Fetch, Outcome, Simulator
from feint.simulators.saving import Uncopyable


class Bank(Protocol):
    size: int

    def vacant(self, idle: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """Those of the `idle` places in which an episode can begin now.

        If all its places are idle, it offers them only if it would then play as a bank that is opened for `seeds`.
        """

    def begin(self, places: np.ndarray, seeds: Sequence[int]) -> Tree:
        """The first observations of new episodes. The places are vacant, or the first ones of a new bank."""

    def step(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Outcome:
        """`actions` and the outcome have a row for each of `places`. All other places are idle."""

    def close(self) -> None: ...


class Slots(Simulator):
    """Rows for which no bank has a vacant place get a new bank. One that has no rows left is closed before that."""

    def __init__(self, open_bank: Callable[[Sequence[int]], Bank]) -> None:
        """`open_bank` is given the seeds of the rows that need a place. Its bank may have any size."""
        self._open_bank = open_bank
        self._banks: list[Bank] = []
        self._bank_of = np.zeros(0, int)
        self.places = np.zeros(0, int)
        """Of each row, in its bank."""

    def join(self, seeds: Sequence[int]) -> Tree:
        firsts = []
        for bank, places in self._places_for(seeds):
            firsts.append(bank.begin(places, seeds[: len(places)]))
            seeds = seeds[len(places) :]
        return _joined(firsts)

    def step(self, actions: Tensor, fetch: Fetch = to_host) -> Outcome:
        if len(self._banks) == 1:
            return self._banks[0].step(self.places, actions, fetch)
        rows_by_bank = [(bank, rows) for bank, rows in self.rows_by_bank() if len(rows)]
        outcomes = [bank.step(self.places[rows], take_rows(actions, rows), fetch) for bank, rows in rows_by_bank]
        order = np.argsort(np.concatenate([rows for _, rows in rows_by_bank]))
        observations, *columns, infos = zip(*outcomes, strict=True)
        reward, terminated, truncated, won = (np.concatenate(column)[order] for column in columns)
        observation = take_rows(_joined(observations), order)
        joined = JoinedInfos(infos, [rows for _, rows in rows_by_bank])
        return Outcome(observation, reward, terminated, truncated, won, joined)

    def keep(self, rows: Rows) -> None:
        rows = np.asarray(rows, int)
        if np.bincount(rows).max(initial=0) > 1:
            raise Uncopyable("its simulator cannot copy an episode")
        self._bank_of = self._bank_of[rows]
        self.places = self.places[rows]

    def restore(self, source: Self, rows: Rows, seeds: Sequence[int]) -> None:
        raise Uncopyable("its simulator cannot copy an episode")

    def close(self) -> None:
        self.keep([])
        self._close_empty_banks()

    def _places_for(self, seeds: Sequence[int]) -> Iterator[tuple[Bank, np.ndarray]]:
        """Adds a row for each seed, and yields their places bank by bank."""
        for bank, rows in self.rows_by_bank():
            idle = np.ones(bank.size, bool)
            idle[self.places[rows]] = False
            if len(seeds) and idle.any() and len(places := bank.vacant(np.flatnonzero(idle), seeds)[: len(seeds)]):
                yield self._taken(bank, places)
                seeds = seeds[len(places) :]
        self._close_empty_banks()
        while len(seeds):
            bank = self._open_bank(seeds)
            self._banks.append(bank)
            yield self._taken(bank, np.arange(min(bank.size, len(seeds))))
            seeds = seeds[bank.size :]

    def _taken(self, bank: Bank, places: np.ndarray) -> tuple[Bank, np.ndarray]:
        self._bank_of = np.append(self._bank_of, np.full(len(places), self._banks.index(bank)))
        self.places = np.append(self.places, places)
        return bank, places

    def rows_by_bank(self) -> list[tuple[Bank, np.ndarray]]:
        return [(bank, np.flatnonzero(self._bank_of == number)) for number, bank in enumerate(self._banks)]

    def _close_empty_banks(self) -> None:
        used = np.bincount(self._bank_of, minlength=len(self._banks)) > 0
        banks, self._banks = self._banks, []
        for bank, is_used in zip(banks, used, strict=True):
            if is_used:
                self._banks.append(bank)
            else:
                bank.close()
        self._bank_of = (np.cumsum(used) - 1)[self._bank_of]


def _joined(trees: Sequence[Tree]) -> Tree:
    return trees[0] if len(trees) == 1 else tree_map(lambda *parts: torch.cat(parts), *trees)


class JoinedInfos(Infos):
    """Those of several parts of a batch. `rows` has those of each part."""

    def __init__(self, parts: Sequence[Infos], rows: Sequence[np.ndarray]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, rows)])
        self._order = np.argsort(np.concatenate(rows))

    def __getitem__(self, row: int) -> dict[str, Any]:
        part = np.searchsorted(self._starts, self._order[row], "right") - 1
        return self._parts[part][self._order[row] - self._starts[part]]

    def numbers(self, name: str) -> np.ndarray:
        return np.concatenate([part.numbers(name) for part in self._parts])[self._order]

    def won(self) -> np.ndarray:
        return np.concatenate([part.won() for part in self._parts])[self._order]
