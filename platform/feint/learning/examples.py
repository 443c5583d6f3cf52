"""The recorded steps on which a perturbation is trained, through the models that it is to fool."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree, leaves, paths, tree_map
from feint.datasets.reader import Dataset, as_played
from feint.datasets.scratch import ScratchFile
from feint.learning.jitter import jittered
from feint.learning.replay import replay
from feint.threat.ball import Ball
from feint.victims.policy import Decision


class Examples:
    """A step's row holds its `clean` action, and each model's memory before it."""

    def __init__(self, data: Dataset, jitter: int) -> None:
        self._data, self._jitter = data, jitter
        models = data.arena.models
        self.ball = Ball(data.arena.threat, data.arena.surface, as_played(data.window(0, 0, 1).seen))
        self.rows = ScratchFile()
        self._memories = paths(tuple(model.initial_memory(1) for model in models))
        variances = torch.zeros(len(models))
        for window, readings in replay(data):
            memories = leaves(tuple(reading.memory for reading in readings))
            self.rows.append({"clean": window["clean_action"], **memories})
            variances += torch.stack([reading.variance() for reading in readings])
        self.spreads = (variances / len(data)).sqrt().clamp_min(1e-8).tolist()
        """For each model, the usual deviation among the logits of one step."""

    def __len__(self) -> int:
        return len(self._data)

    def at(self, steps: np.ndarray) -> tuple[Tree, dict[str, Tensor]]:
        """Their clean observations, and their rows."""
        places = map(self._data.locate, steps.tolist())
        seen = [self._data.window(episode, start, start + 1).clean for episode, start in places]
        return as_played(tree_map(lambda *parts: torch.cat(parts), *seen)), self.rows[steps]

    def decisions(
        self, observation: Tree, rows: Mapping[str, Tensor], rng: np.random.Generator | None = None
    ) -> list[Decision]:
        """Each model's, had it been shown this at the steps of these rows. With `rng`, images are jittered first."""
        arena = self._data.arena
        memories = tree_map(lambda path: rows[path].clone(), self._memories)
        return [
            model(jittered(observation, arena, self._jitter, rng) if rng else observation, memory)
            for model, memory in zip(arena.models, memories, strict=True)
        ]
