"""Where an observation shows the last actions, the policy sees its own commands, without the motors' errors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, replace
from feint.simulators.echoes import Echo, echoes_of
from feint.simulators.layout import Layout
from feint.simulators.recipe import Recipe


class Feedback:
    """Its state is [batch, lags, echoes]: what each would show of a command, less what it shows of the action."""

    def __init__(self, layout: Layout, echoes: Sequence[Echo], continuous: bool) -> None:
        self.echoes = echoes
        self._continuous = continuous
        places, lags, sources, curves = map(np.array, zip(*echoes, strict=True))
        self._depth = int(lags.max()) + 1
        self._lags, self._sources, self._curves = map(torch.tensor, (lags, sources, curves))
        self._each = torch.arange(len(echoes))
        self._leaves = {
            path: (torch.tensor(np.flatnonzero(inside)), torch.tensor(places[inside] - own[0]))
            for path, own in layout.places.items()
            if (inside := np.isin(places, own)).any()
        }

    @classmethod
    def of(cls, layout: Layout, recipe: Recipe, continuous: bool) -> "Feedback | None":
        """None if the observation shows no action. A mask says what is legal after the one that was really played."""
        echoes = [echo for echo in echoes_of(recipe) if not layout.hidden[echo.place]]
        return cls(layout, echoes, continuous) if echoes else None

    def opening(self, count: int) -> Tensor:
        return torch.zeros(count, self._depth, len(self._each), dtype=torch.float64)

    def after(self, state: Tensor, command: Tensor, played: Tensor) -> Tensor:
        gap = (self._shown(command) - self._shown(played)).nan_to_num()
        return torch.cat([gap.unsqueeze(1), state[:, :-1]], 1)

    def corrected(self, fresh: Tree, state: Tensor) -> Tree:
        gaps = state[:, self._lags, self._each]
        found = leaves(fresh)
        changed = {}
        for path, (echoes, places) in self._leaves.items():
            leaf = found[path]
            flat = leaf.reshape(len(leaf), -1).double().index_add(1, places, gaps[:, echoes])
            changed[path] = flat.to(leaf.dtype).view(leaf.shape)
        return replace(fresh, changed)

    def _shown(self, action: Tensor) -> Tensor:
        numbers = action.reshape(len(action), -1)[:, self._sources]
        if not self._continuous:
            return self._curves[self._each, numbers]
        gain, offset, least, most, squashed = self._curves.T
        return (gain * numbers.where(squashed == 0, numbers.tanh()) + offset).clamp(least, most)
