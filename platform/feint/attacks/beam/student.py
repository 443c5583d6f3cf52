"""The reactive attack that searches teach."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from feint.attacks.beam.guide import PushValue
from feint.attacks.beam.pushes import Pushes
from feint.learning.features import Features
from feint.learning.stage import under
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.victims.graph.tracing import Traced

PREFIX = "pupil."
"""Of its tensors in a stored attack."""


class StudentPolicy(nn.Module):
    """Plays its `opening`, [holds, outputs], by the clock. After that it makes the push that its critic rates worst.

    Where episodes begin alike, the pushes that ended one search end most of them.
    """

    opening: Tensor

    def __init__(self, critic: PushValue, pushes: Pushes, arena: Arena, opening: Tensor | None = None) -> None:
        super().__init__()
        self.critic, self._pushes, self._features = critic, pushes, Features(arena)
        self._worst_push = Traced(critic.worst_push)
        self.register_buffer("opening", torch.zeros(0, pushes.size) if opening is None else opening)

    @classmethod
    def stored(cls, tensors: Mapping[str, Tensor], pushes: Pushes, arena: Arena) -> Self:
        critic = PushValue.of(under(f"{PREFIX}critic.", tensors), pushes)
        return cls(critic, pushes, arena, tensors[f"{PREFIX}opening"])

    def propose(self, scene: Scene) -> Tensor:
        with torch.no_grad():
            pushes = self._worst_push(self._features.of(scene))
        if len(self.opening):
            # A fine-tuning's batch holds episodes of all ages.
            assert scene.ages is not None
            holds = scene.ages // self._pushes.hold
            opening = self.opening[holds.clamp_max(len(self.opening) - 1)]
            pushes = opening.where((holds < len(self.opening))[:, None], pushes)
        return self._pushes.propose(scene, pushes)

    def as_incumbent(self, hold: int, features: np.ndarray) -> np.ndarray:
        return self.push(hold, torch.as_tensor(features[None]))[0].numpy(force=True)

    @torch.no_grad()
    def push(self, hold: int, features: Tensor) -> Tensor:
        if hold < len(self.opening):
            return self.opening[hold].repeat(len(features), 1)
        return self._worst_push(features)


class SideBySide:
    """Students in one batch. The first has the first few `episodes`, the second the next as many, and so on."""

    def __init__(self, students: Sequence[StudentPolicy], episodes: int, pushes: Pushes, arena: Arena) -> None:
        self._students, self._episodes, self._pushes = students, episodes, pushes
        self._features = Features(arena)

    def propose(self, scene: Scene) -> Tensor:
        owners = scene.episodes.div(self._episodes, rounding_mode="floor")
        counts = torch.bincount(owners, minlength=len(self._students)).tolist()
        parts = zip(self._students, self._features.of(scene).split(counts), strict=True)
        hold = scene.time // self._pushes.hold
        return self._pushes.propose(scene, torch.cat([student.push(hold, own) for student, own in parts if len(own)]))
