"""CROWN (Zhang et al. 2018): a lower bound that is linear in the input, found backwards from the output."""

from typing import NamedTuple

import torch
from torch import Tensor

from feint.certificates.activations import Line
from feint.certificates.affine import Affine, Source

_ROUNDING = 4 * torch.finfo(torch.float32).eps
"""Of an input. Large inputs may cancel to a small output, which then carries their rounding."""


class Floor(NamedTuple):
    least: Tensor
    """[boxes, questions]"""
    slopes: Tensor
    """[boxes, questions, inputs]: those of the linear function that is least there."""


class Relaxation:
    """Of every activation that `output` depends on, over boxes whose ends are [boxes, inputs]."""

    def __init__(self, output: Affine, low: Tensor, high: Tensor) -> None:
        self._centre, self._radius = (low + high) / 2, (high - low) / 2
        self._lines: dict[Source, tuple[Line, Line]] = {}
        for source in output.sources():
            if source.before and source.activation:
                self._lines[source] = source.activation.lines(*self.ends(source.before))

    def ends(self, value: Affine) -> tuple[Tensor, Tensor]:
        each = torch.eye(len(value.bias))
        least, negated = self.floor(value, torch.cat([each, -each])).least.chunk(2, 1)
        return least, -negated

    def floor(self, value: Affine, questions: Tensor) -> Floor:
        """Of each row of `questions` times the value."""
        total = questions @ value.bias
        weights = {source: questions @ matrix for source, matrix in value.terms.items()}
        first, *later = value.sources()
        for source in reversed(later):
            assert source.before
            weight = weights.pop(source)
            below, above = (Line(*(part.unsqueeze(1) for part in line)) for line in self._lines[source])
            rising, falling = weight.clamp_min(0), weight.clamp_max(0)
            weight = rising * below.slope + falling * above.slope
            total = (
                total
                + (rising @ below.intercept.mT + falling @ above.intercept.mT)[..., 0]
                + weight @ source.before.bias
            )
            for earlier, matrix in source.before.terms.items():
                weights[earlier] = weights.get(earlier, 0) + weight @ matrix
        slopes = weights[first].expand(len(self._centre), -1, -1)
        at_centre = slopes @ self._centre.unsqueeze(-1)
        reach = self._radius + _ROUNDING * self._centre.abs()
        return Floor(total + (at_centre - slopes.abs() @ reach.unsqueeze(-1))[..., 0], slopes)
