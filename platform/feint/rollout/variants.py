"""An attack with some of its threat's elements weakened or left out."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from feint.rollout import Attacker
from feint.rollout.scene import Scene
from feint.threat.channels.base import OpenChannel


class Scaled:
    """Multiplies each number of an attacker's proposal by a share, once it lies within the budget."""

    def __init__(self, attacker: Attacker, channel: OpenChannel, shares: np.ndarray) -> None:
        """`shares` are [episodes, size], or [size] for them all. A weaker push keeps its moment and its direction."""
        self._attacker, self._timed = attacker, channel.timed
        self._shares = torch.tensor(shares, dtype=torch.float32)
        self._shares[..., [part.moment for part in self._timed]] = 1

    @classmethod
    def without(cls, attacker: Attacker, channel: OpenChannel, elements: Iterable[str]) -> "Scaled":
        shares = np.ones(len(channel.surface.scale))
        for name in elements:
            shares[channel.places[name]] = 0
        return cls(attacker, channel, shares)

    def propose(self, scene: Scene) -> Tensor | None:
        proposal = self._attacker.propose(scene)
        if proposal is None:
            return None
        allowed = scene.ball.project(proposal).to(proposal)
        for part in self._timed:
            vector = slice(part.vector.start, part.vector.stop)
            allowed[:, vector] = proposal[:, vector].renorm(2, 0, scene.ball.eps)
        shares = self._shares if self._shares.ndim == 1 else self._shares[scene.episodes]
        return proposal.where(shares == 1, shares * allowed)
