"""What an attack that aims wants the victim to do."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from feint.base.devices import Rows, take_rows
from feint.base.seeds import Noise, Stream
from feint.base.trees import Tree
from feint.victims.policy import ActionMode, Policy


class TargetPolicy:
    """It sees the environment's own observations. Wherever the victim follows it, it plays as it would alone."""

    def __init__(self, policy: Policy, action_mode: ActionMode) -> None:
        self._policy = policy
        self._samples = action_mode == "sample"

    def reset(self, seeds: Sequence[int]) -> None:
        self._memory = self._policy.initial_memory(len(seeds))
        self._noise = Noise(seeds, Stream.POLICY)

    @torch.no_grad()
    def act(self, clean: Tree) -> Tensor:
        """Once for each step."""
        decision = self._policy(clean, self._memory)
        self._memory = decision.memory
        return decision.actions.sample(self._noise) if self._samples else decision.actions.greedy()

    def keep(self, rows: Rows) -> None:
        self._memory = take_rows(self._memory, rows)
        self._noise.keep(rows)


Target: TypeAlias = TargetPolicy | Literal["worst"] | None
