"""Gymnasium's `VectorEnv`, and ale-py's. A trial learns how one resets its rows, and whether they can be copied."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from feint.base.devices import Rows, take_rows, to_host
from feint.base.errors import InputError, brief
from feint.base.seeds import Split
from feint.base.trees import Tree, leaves, tree_map
from feint.simulators.backends.row_arrays import Path, RowArrays, changed, values_in
from feint.simulators.backends.slots import Slots
from feint.simulators.backends.vector_bank import Behaviour, VectorBank
from feint.simulators.backends.vector_cores import Core
from feint.simulators.gym import parameters_of
from feint.simulators.masks import any_action
from feint.simulators.protocol import Batched, Outcome, Simulator
from feint.simulators.recipe import Recipe

_SEEDS = Split.FIT.seeds(0, 3)
_COMPARED_STEPS = 24
_MOST_STEPS_TO_AN_ENDING = 1001


def by_function(recipe: Recipe, made: Any) -> Batched:
    made.close()
    try:
        with ExitStack() as opened:
            return _Trial(recipe, opened).result()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"playing it with random actions raised {brief(error)}") from error


class CopiedSlots(Slots):
    """Rows are copied by their arrays. That is right where a step draws nothing, as the trial has seen."""

    def __init__(self, open_bank: Callable[[Sequence[int]], VectorBank], arrays: RowArrays) -> None:
        super().__init__(open_bank)
        self._arrays = arrays

    def keep(self, rows: Rows) -> None:
        if np.bincount(np.asarray(rows, int)).max(initial=0) > 1:
            self.restore(self, rows, Split.FIT.seeds(0, len(rows)))
        else:
            super().keep(rows)

    def fork(self, rows: Rows, seeds: Sequence[int]) -> None:
        if seeds:
            self.restore(self, rows, range(seeds[0], seeds[0] + len(rows)))
        else:
            self.keep(rows)

    def restore(self, source: Self, rows: Rows, seeds: Sequence[int]) -> None:
        banks: list[Any] = source.rows_by_bank()
        parts = [self._arrays.read(bank.layers, source.places[own]) for bank, own in banks]
        order = np.argsort(np.concatenate([own for _, own in banks]))[np.asarray(rows, int)]
        saved = take_rows(tree_map(lambda *columns: torch.cat(columns), *parts), order)
        self.keep([])
        self.join(seeds)
        targets: list[Any] = self.rows_by_bank()
        for bank, own in targets:
            self._arrays.write(bank.layers, self.places[own], take_rows(saved, own))


class _Trial:
    def __init__(self, recipe: Recipe, opened: ExitStack) -> None:
        self._recipe = recipe
        self._opened = opened
        self._bank, self._other = self._opened_bank(2), self._opened_bank(3)
        self._space = copy.deepcopy(self._bank.actions)
        if {*map(id, self._bank.layers)} & {*map(id, self._other.layers)}:
            raise InputError("it returns the same vector environment each time; let it make a new one")

    def result(self) -> Batched:
        bank, core = self._bank, self._bank.core
        is_known = core.resets_rows and len(bank.layers) == 1
        played = self._stretch(bank, _SEEDS[:2])
        repeats = _same(played, self._stretch(bank, _SEEDS[:2]))
        seeds_each_row = core.takes_seeds and _same(played, self._stretch(self._other, _SEEDS[1::-1], row=1))
        behaviour = Behaviour(
            mode=self._mode() if type(core) is Core else core.stated_mode(),
            seeds_each_row=seeds_each_row,
            reusable=repeats and (seeds_each_row or "seed" not in parameters_of(self._recipe)),
        )
        try:
            behaviour = replace(behaviour, arrays=RowArrays({}) if is_known else self._arrays())
            why_not = f"{type(core.env).__name__} has no way to save an episode" if core.resets_rows else ""
        except TypeError as error:
            why_not = f"{error}, and a vector environment is copied only by the arrays that have its rows"
        open_bank = partial(VectorBank, self._recipe, behaviour)
        simulator: Callable[[], Simulator] = partial(Slots, open_bank)
        if behaviour.arrays and not why_not:
            copied = partial(CopiedSlots, open_bank, behaviour.arrays)
            if self._copies_go_on_alike(copied):
                simulator = copied
            else:
                why_not = "a copy of a row plays otherwise, as it does where all rows draw from one generator"
        return Batched(
            open=simulator,
            observations=bank.observations.space,
            actions=bank.actions,
            limit=core.limit(),
            packages=core.packages,
            seeds_each_row=seeds_each_row,
            why_not_copied=why_not,
            step_seconds=core.step_seconds(),
        )

    def _opened_bank(self, size: int) -> VectorBank:
        """It is not told of resets in the same step, so it shows each observation as it was given."""
        bank = self._entered(VectorBank(self._recipe, Behaviour(AutoresetMode.NEXT_STEP), _SEEDS[:size]))
        if bank.core.stated_mode() is AutoresetMode.DISABLED:
            bank.behaviour = Behaviour(AutoresetMode.DISABLED)
        return bank

    def _entered(self, opened: Any) -> Any:
        return self._opened.enter_context(closing(opened))

    def _begun(self, bank: VectorBank, seeds: Sequence[int]) -> tuple[np.ndarray, Tree]:
        places = np.arange(min(len(seeds), bank.size))
        return places, bank.begin(places, seeds[: len(places)])

    def _actions(self, observation: Tree, number: int, info: dict[str, Any] | None = None) -> Tensor:
        """Legal and at random. Rows that see the same get the same, for the same `number`."""
        space = self._space
        chosen = []
        for row in range(len(next(iter(leaves(observation).values())))):
            space.seed(number)
            seen = tree_map(lambda leaf: leaf[row].numpy(), observation)  # noqa: B023
            columns = {key: value[row] for key, value in leaves(info or {}).items() if np.ndim(value) == 2}
            chosen.append(any_action(space, leaves(seen) | columns))
        return torch.as_tensor(np.array(chosen))

    def _stretch(self, bank: VectorBank, seeds: Sequence[int], row: int = 0, steps: int = _COMPARED_STEPS) -> list:
        """What one row shows and earns, until any episode ends."""
        places, observation = self._begun(bank, seeds)
        if row >= len(places):
            return self._stretch(bank, seeds[row:])
        played = [take_rows(observation, [row])]
        for number in range(steps):
            self._outcome = outcome = bank.step(places, self._actions(observation, number, bank.info), to_host)
            observation = outcome.observation
            played.append((take_rows(observation, [row]), outcome.reward[row]))
            if _over(outcome).any():
                break
        return played

    def _mode(self) -> AutoresetMode | None:
        """By the step after an ending. One that only resets pays nothing and heeds no action."""
        bank, stated = self._bank, self._bank.core.stated_mode()
        following: list[Any] = []
        for _ in range(2):
            self._stretch(bank, _SEEDS[:1], steps=_MOST_STEPS_TO_AN_ENDING)
            if bank.has_final:
                return AutoresetMode.SAME_STEP
            if stated is AutoresetMode.DISABLED or not _over(self._outcome).any():
                return stated
            choices = [self._actions(self._outcome.observation, number, bank.info) for number in range(16)]
            other = next((choice for choice in choices if not choice.equal(choices[0])), choices[0])
            try:
                following.append(bank.step(np.arange(1), other if following else choices[0], to_host))
            except Exception:
                return AutoresetMode.DISABLED
        first, second = following
        resets = not first.reward[0] and not _over(first)[0] and _same([first.observation], [second.observation])
        if stated is AutoresetMode.SAME_STEP:
            return None if resets else stated
        return AutoresetMode.NEXT_STEP if resets else None

    def _arrays(self) -> RowArrays:
        """Raises `TypeError` unless they are all that a reset changes, and can be put back."""

        def values(bank: VectorBank) -> dict[Path, Any]:
            known = bank.layers[-1:] if bank.core.resets_rows else []
            return values_in(bank.layers[: len(bank.layers) - len(known)], known)

        banks = self._bank, self._other
        for bank in banks:
            self._stretch(bank, _SEEDS, steps=3)
        arrays = RowArrays.found([bank.size for bank in banks], list(map(values, banks)))
        bank, places = self._other, np.arange(self._other.size)
        before, saved = values(bank), arrays.read(bank.layers, places)
        self._begun(bank, _SEEDS[::-1])
        if bank.steps_in_reset:
            raise TypeError("its reset plays steps")
        with suppress(Exception):
            arrays.write(bank.layers, places, saved)
        if lost := changed(before, values(bank)):
            raise TypeError(f"a reset changes its {min('.'.join(map(str, path[1:])) for path in lost)}")
        return arrays

    def _copies_go_on_alike(self, simulator: Callable[[], Simulator]) -> bool:
        """Each of two rows is copied twice, into other places of another environment with other seeds."""
        original, copies = self._entered(simulator()), self._entered(simulator())
        observation, rows = original.join(_SEEDS[:2]), np.array([1, 0, 0, 1])
        with suppress(Exception):
            for number in range(8 * _COMPARED_STEPS):
                if number % _COMPARED_STEPS == 0:
                    original.keep([])
                    observation = original.join(Split.FIT.seeds(number, 2))
                copies.restore(original, rows, Split.FIT.seeds(1000 + number, len(rows)))
                actions = self._actions(observation, number)
                outcome, copied = original.step(actions), copies.step(actions[rows])
                if not _same([_reported(outcome, rows)], [_reported(copied, np.arange(len(rows)))]):
                    return False
                observation = outcome.observation
                if _over(outcome).any():
                    original.keep([])
                    observation = original.join(Split.FIT.seeds(number, 2))
            return True
        return False


def _over(outcome: Outcome) -> np.ndarray:
    return outcome.terminated | outcome.truncated


def _reported(outcome: Outcome, rows: np.ndarray) -> Tree:
    """But for last observations, which an environment may not show."""
    going = rows[~_over(outcome)[rows]]
    return take_rows(outcome.observation, going), outcome.reward[rows], outcome.terminated[rows], _over(outcome)[rows]


def _same(first: Sequence[Tree], second: Sequence[Tree]) -> bool:
    """As far as both go, and up to rounding, which in NumPy's loops can depend on a row's place."""
    ours, theirs = (leaves(tuple(played)).values() for played in (first, second))
    return all(
        np.shape(one) == np.shape(other) and np.allclose(np.asarray(one), np.asarray(other), 1e-6, 1e-9, equal_nan=True)
        for one, other in zip(ours, theirs, strict=False)
    )
