"""The perturbations allowed round one batch of observations."""

from functools import cached_property

import torch
from torch import Tensor

from feint.seeds import Noise
from feint.threat import Threat
from feint.threat.norms import NORMS, PerAgent
from feint.threat.surface import GREY_LEVELS, Surface
from feint.trees import Tree


class Ball:
    """A perturbation is [batch, size] in units of ε: the surface's numbers, flattened.

    It is allowed if each row has a norm of at most `eps` and keeps the observation inside its valid range.
    """

    def __init__(self, threat: Threat, surface: Surface, observation: Tree, *, exact: bool = False) -> None:
        """`exact` works in float64, as delivery must, unless whole grey levels make float32 exact already."""
        self.eps, self.norm = threat.eps, NORMS[threat.norm]
        self._alive = surface.alive(observation)
        if self._alive is not None and self._alive.shape[1] > 1:
            self.norm = PerAgent(self.norm, self._alive.shape[1])
        self._whole = surface.pixels and threat.quantize
        self._dtype = torch.float64 if exact and not self._whole else torch.float32
        self._threat, self._surface, self._observation = threat, surface, observation
        self._pieces = surface.pieces(observation)
        self._scale = surface.scale.to(self._dtype)
        self.newest_frame, self.picture = surface.newest_frame, surface.picture
        self.shape = (len(self._pieces[0]), len(self._scale))

    @cached_property
    def _room(self) -> tuple[Tensor, Tensor]:
        # An environment may stray outside its own space. Zero must still be allowed, or ε = 0 would not be clean.
        raw = torch.cat(self._pieces, -1).to(self._dtype)
        low, high = ((bound.to(self._dtype) - raw) / self._scale for bound in (self._surface.low, self._surface.high))
        if self._alive is not None:
            dead = ~self._alive.repeat_interleave(self.shape[1] // self._alive.shape[1], 1)
            low, high = low.masked_fill(dead, 0), high.masked_fill(dead, 0)
        return low.clamp_max(0), high.clamp_min(0)

    @property
    def reaches_anyone(self) -> Tensor | bool:
        """[batch]: false once every attacked agent is dead, since the dead cannot be perturbed."""
        return True if self._alive is None else self._alive.any(1)

    def around(self, observation: Tree) -> "Ball":
        """The same threat, round other observations."""
        return Ball(self._threat, self._surface, observation)

    def gather(self, observation: Tree) -> Tensor:
        """[batch, size]: the numbers on the surface of anything shaped like an observation."""
        return torch.cat(self._surface.pieces(observation), -1)

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self._dtype)

    @property
    def even(self) -> float:
        """The size of each entry when the budget is spread evenly over all."""
        return self.eps / float(self.norm.measure(torch.ones(1, self.shape[1])))

    def project(self, delta: Tensor) -> Tensor:
        return self.norm.project(delta.clamp(*self._room), self.eps)

    def sample(self, noise: Noise) -> Tensor:
        """A uniform draw from the ball, cut to the valid range."""
        return self.project(self.eps * self.norm.inside(noise, self.shape[1]))

    def climb(self, delta: Tensor, gradient: Tensor, length: float) -> Tensor:
        """Take the steepest step of this length from `delta`, and project."""
        low, high = self._room
        return self.project(delta + self.norm.steepest(gradient, length, low - delta, high - delta))

    def apply(self, delta: Tensor) -> Tree:
        """The observation that an allowed `delta` would give. Gradients pass straight through the rounding."""
        raw = delta * self._scale
        if self._whole:
            raw = self._rounded(raw.detach()) + (raw - raw.detach())
        moved = zip(self._pieces, self._surface.split(raw), strict=True)
        return self._surface.write(self._observation, [piece + step.to(piece.dtype) for piece, step in moved])

    def deliver(self, proposal: Tensor) -> tuple[Tree, Tensor]:
        """Force any finite proposal into the ball. Returns the observation, and the perturbation really in it."""
        raw = self.project(proposal.to(self._dtype)) * self._scale
        if self._whole:
            raw = self._rounded(raw)
        pieces, steps = [], []
        for piece, step in zip(self._pieces, self._surface.split(raw), strict=True):
            exact = piece.to(self._dtype)
            moved = (exact + step).to(piece.dtype)
            # Storing the sum in the observation's dtype may round it outwards, past the budget.
            if not self._whole:
                moved = torch.where((moved - exact).abs() > step.abs(), moved.nextafter(piece), moved)
            pieces.append(moved)
            steps.append(moved - exact)
        return self._surface.write(self._observation, pieces), torch.cat(steps, -1) / self._surface.scale

    def rounded(self, delta: Tensor) -> Tensor:
        """In whole grey levels, where those are what is delivered."""
        return self._rounded(delta * self._scale) / self._scale if self._whole else delta

    def _rounded(self, levels: Tensor) -> Tensor:
        return self.norm.to_whole(levels, self.eps * GREY_LEVELS)
