"""Tests that a policy or a defence is a function of its input alone, row by row."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from feint.base.errors import InputError, brief
from feint.base.seeds import Noise, Stream
from feint.base.trees import Tree, leaves, tree_map
from feint.defenses import NamedDefense
from feint.simulators.custom import PrivateGenerators
from feint.usercode.identity.state import State
from feint.victims.networks.network import close
from feint.victims.policy import Policy

ROWS, BATCHES = 8, 6
OBSERVATIONS = ROWS * BATCHES
_LONG_CALLS, _LONG_SECONDS = 1000, 0.5
_SAME_BATCH, _OTHER_BATCH = 1e-5, 2e-2
"""Of the largest output. A batch of another size may be computed by another kernel, perhaps in half precision."""
_REMEDIES = {
    "policy": "feint probes a policy many times a step, so keep its state in attributes of the module, at a fixed "
    "size, and name them in feint.TorchPolicy's `state`",
    "defence": "feint probes it many times a step, so keep what it remembers in the memory of `filter_with_memory`",
}


@dataclass
class Purity:
    """Making one runs the tests, and raises `InputError` if one fails."""

    noun: str
    function: Callable[[Tree, list[int]], Tensor]
    """From some observations and their places among all, to [batch, ...]."""
    observations: Tree
    holder: Any
    """The object that would hold its state."""
    states: list[State] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    repeatable: bool = True

    def __post_init__(self) -> None:
        self.outputs = [self._call(rows) for rows in self._batches()]
        self.states.append(State({self.noun: self.holder}))
        again = [self._call(rows) for rows in reversed(self._batches())][::-1]
        self.states.append(State({self.noun: self.holder}))
        changed = self.states[0].changed(self.states[1])
        self.repeatable = all(map(_same, self.outputs, again))
        if not self.repeatable and self.states[0].generators and not changed:
            self._draws(f"a generator of its own ({self.states[0].generators[0]})")
            return
        if not self.repeatable or (changed and not self._forgets()):
            raise self._keeps_state(changed)
        if not _same(self.outputs[0], self._call(self._batches()[0], seed=1)):
            self._draws("a global generator")
            return
        self._check_rows()

    def _batches(self) -> list[list[int]]:
        return [list(range(start, OBSERVATIONS, BATCHES)) for start in range(BATCHES)]

    @torch.no_grad()
    def _call(self, rows: list[int], seed: int = 0) -> Tensor:
        with PrivateGenerators(seed):
            return self.function(tree_map(lambda x: x[rows], self.observations), rows).clone()

    def _forgets(self) -> bool:
        """Something in it changes, such as a counter. Whether its outputs still stay the same over many calls."""
        batches = self._batches()
        deadline = time.monotonic() + _LONG_SECONDS
        for call in range(_LONG_CALLS):
            index = (call + call // BATCHES**2) % BATCHES
            if not _same(self.outputs[index], self._call(batches[index])):
                return False
            if time.monotonic() > deadline:
                break
        return True

    def _keeps_state(self, changed: list[str]) -> InputError:
        names = [re.sub(rf"^{self.noun}\.((way\.pure\.)?(network\.)*module\.)?", "", path) for path in changed[:3]]
        where = f" (in {', '.join(names)})" if names else ""
        return InputError(
            f"the {self.noun} keeps state of its own{where}: the same observation gives another output after other "
            f"calls; {_REMEDIES[self.noun]}"
        )

    def _draws(self, source: str) -> None:
        remedy = "return the scores, and set `action_mode: sample`" if self.noun == "policy" else "draw from `noise`"
        self.warnings.append(
            f"the {self.noun} draws from {source}, so its actions change without any attack and cells are not "
            f"paired; {remedy}"
        )

    def _check_rows(self) -> None:
        first, *others = self._batches()
        half = ROWS // 2
        agrees = []
        for other, outputs in zip(others, self.outputs[1:], strict=True):
            mixed = self._call(first[:half] + other[half:])
            agrees.append(_same(torch.cat([self.outputs[0][:half], outputs[half:]]), mixed))
        agrees.append(_same(self.outputs[0], self._call(first[::-1]).flip(0), _OTHER_BATCH))
        agrees.append(_same(self.outputs[0][:2], self._call(first[:2]), _OTHER_BATCH))
        try:
            alone = [self._call([row]) for row in first]
            agrees.append(_same(self.outputs[0], torch.cat(alone).view_as(self.outputs[0]), _OTHER_BATCH))
        except Exception as error:
            self.warnings.append(
                f"the {self.noun} fails on a batch of one ({brief(error)}), which the last episode of a batch is"
            )
        if not all(agrees):
            raise InputError(
                f"the rows of a batch affect each other in the {self.noun}, and each row is another episode; look for "
                "a mean, a norm or a softmax over the first axis, or a recurrent layer that takes that axis for time"
            )


def _same(first: Tensor, second: Tensor, tolerance: float = _SAME_BATCH) -> bool:
    return close(second, first, tolerance, floor=0)


def try_policy(policy: Policy, observations: Tree) -> Purity:
    def outputs(batch: Tree, rows: list[int]) -> Tensor:
        return policy(batch, policy.initial_memory(len(rows))).actions.parameters

    return _tried("policy", outputs, observations, policy)


def try_defense(defense: NamedDefense, policy: Policy | None, observations: Tree) -> list[str]:
    """Returns its warnings. Its filter is tried alone if it has one, since a policy could hide a small change."""
    settings = defense.settings

    def filtered(batch: Tree, rows: list[int]) -> Tensor:
        memory = settings.initial_memory(tree_map(torch.clone, batch))
        found = leaves(settings.checked_step(batch, memory, Noise(rows, Stream.DEFENSE))).values()
        return torch.cat([leaf.reshape(len(rows), -1).double() for leaf in found], -1)

    if settings.defines("filter") or settings.defines("filter_with_memory"):
        return _tried("defence", filtered, observations, settings).warnings
    if policy is None or settings.stage() is not None:
        return []
    wrapped = settings.wrap(policy, None).eval()

    def outputs(batch: Tree, rows: list[int]) -> Tensor:
        return wrapped.drawn(batch, wrapped.initial_memory(len(rows)), Noise(rows, Stream.DEFENSE)).actions.parameters

    return _tried("defence", outputs, observations, wrapped).warnings


def _tried(noun: str, function: Callable[[Tree, list[int]], Tensor], observations: Tree, holder: Any) -> Purity:
    try:
        return Purity(noun, function, observations, holder)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"on batches of changing size the {noun} raised {brief(error)}; it must take any number of rows, and keep "
            "no state between calls"
        ) from error
