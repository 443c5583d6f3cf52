"""The geometry of each norm's ball. Every tensor is [batch, size], and each row has a ball of its own."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from feint.base.devices import cumsum, known_to_hold
from feint.base.seeds import Noise

_BUCKETS = 1024
_LONG = 1024


def largest(rows: Tensor) -> Tensor:
    """The largest size in each row, or NaN if it holds one. On long rows it is faster to make no copy."""
    if rows.shape[-1] < _LONG:
        return rows.abs().amax(-1)
    return torch.maximum(rows.amax(-1), -rows.amin(-1))


def finite_rows(rows: Tensor) -> Tensor:
    """[batch]: whether each row is finite throughout. A finite sum says so in a third of the time."""
    if rows.shape[-1] >= _LONG and known_to_hold(summed := rows.sum(-1).isfinite()):
        return summed
    return largest(rows) < torch.inf


def unit(vector: Tensor, p: float = 2) -> Tensor:
    """Rows of norm 1, however small or large they were. A row of zeros stays so."""
    tiny = torch.finfo(vector.dtype).tiny
    vector = vector / largest(vector).unsqueeze(-1).clamp_min(tiny)
    return vector / torch.linalg.vector_norm(vector, p, -1, keepdim=True).clamp_min(tiny)


class Norm(ABC):
    p: float

    def measure(self, delta: Tensor) -> Tensor:
        return torch.linalg.vector_norm(delta, self.p, -1)

    def project(self, delta: Tensor, radius: float) -> Tensor:
        """The nearest point of the ball. No entry grows or changes sign."""
        size = self.measure(delta).unsqueeze(-1)
        return delta * torch.where(size > radius, radius / size, 1)

    @abstractmethod
    def steepest(self, gradient: Tensor, radius: float, low: Tensor, high: Tensor) -> Tensor:
        """The step of this length that climbs most, spending nothing on entries with no room in [low, high]."""

    @abstractmethod
    def direction(self, noise: Noise, size: int) -> Tensor:
        """A random point of norm 1."""

    def inside(self, noise: Noise, size: int) -> Tensor:
        """A point drawn uniformly from the unit ball."""
        return self.direction(noise, size) * noise.uniform(1) ** (1 / size)

    def to_whole(self, levels: Tensor, radius: float) -> Tensor:
        """Whole numbers next to `levels`, with their norm as nearly as `radius` allows. It may overwrite them.

        Plain rounding can leave the ball, and erases a faint, wide perturbation. So truncate, then spend what that
        freed on rounding up the entries that came closest. A histogram finds them without a sort.
        """
        size = levels.abs()
        floor = size.floor()
        wanted = size**self.p
        spent = floor**self.p
        cost = (floor + 1) ** self.p - spent
        allowed = (wanted.sum(-1, True, dtype=torch.float64) + 0.5).clamp_max(radius**self.p * (1 + 1e-9))
        spare = allowed - spent.sum(-1, True, dtype=torch.float64)
        # Masks are floats and the work is in place: on a CPU that takes half the time.
        # Float error must not lift 3.0000001 levels to 4, which could be past the valid range.
        cost *= (size - floor).gt_(1e-4)
        rank = (spent - wanted).div_(cost.clamp_min(1)).add_(1).mul_(_BUCKETS).clamp_(0, _BUCKETS - 1).floor_()
        by_rank = cost.new_zeros(len(cost), _BUCKETS).scatter_add_(1, rank.long(), cost).double()
        affordable = cumsum(by_rank) <= spare
        cut = affordable.sum(-1, keepdim=True).to(cost.dtype)
        spare = spare - (by_rank * affordable).sum(-1, keepdim=True)
        tied = rank.clone().eq_(cut)
        up = tied.mul_(cumsum(cost * tied).le_(spare.floor().to(cost.dtype))).add_(rank.lt_(cut))
        return floor.addcmul_(up, cost.gt_(0)).copysign_(levels)


class Linf(Norm):
    p = torch.inf

    def measure(self, delta: Tensor) -> Tensor:
        return largest(delta)

    def project(self, delta: Tensor, radius: float) -> Tensor:
        return delta.clamp(-radius, radius)

    def steepest(self, gradient: Tensor, radius: float, low: Tensor, high: Tensor) -> Tensor:
        return radius * gradient.sign()

    def direction(self, noise: Noise, size: int) -> Tensor:
        return torch.ones(()).copysign(noise.uniform(size) - 0.5)

    def inside(self, noise: Noise, size: int) -> Tensor:
        return (2 * noise.uniform(size)).sub_(1)

    def to_whole(self, levels: Tensor, radius: float) -> Tensor:
        whole = int(radius * (1 + 1e-9))
        return levels.round_().clamp_(-whole, whole)


class L2(Norm):
    p = 2

    def steepest(self, gradient: Tensor, radius: float, low: Tensor, high: Tensor) -> Tensor:
        return radius * unit(gradient * (torch.where(gradient > 0, high, -low) > 0))

    def direction(self, noise: Noise, size: int) -> Tensor:
        return unit(noise.normal(size))


class L1(Norm):
    p = 1

    def project(self, delta: Tensor, radius: float) -> Tensor:
        ordered = delta.abs().sort(-1, descending=True).values
        counts = torch.arange(1, delta.shape[-1] + 1, device=delta.device)
        threshold = ((cumsum(ordered) - radius) / counts).amax(-1, keepdim=True).clamp_min(0)
        # The rescaling only takes back what cancellation left over.
        return super().project((delta.abs() - threshold).clamp_min(0).copysign(delta), radius)

    def steepest(self, gradient: Tensor, radius: float, low: Tensor, high: Tensor) -> Tensor:
        order = gradient.abs().argsort(dim=-1, descending=True, stable=True)
        room = torch.where(gradient > 0, high, -low).clamp(0, radius).gather(-1, order)
        spend = (radius - (cumsum(room) - room)).clamp_min(0).minimum(room)
        return torch.zeros_like(spend).scatter(-1, order, spend) * gradient.sign()

    def direction(self, noise: Noise, size: int) -> Tensor:
        centred = noise.uniform(size) - 0.5
        return unit((1 - 2 * centred.abs()).clamp_min(1e-12).log().copysign(centred), 1)


class PerAgent(Norm):
    """A ball for each of `count` equal parts of a row. A row measures as much as its largest part."""

    def __init__(self, norm: Norm, count: int) -> None:
        self._norm, self._count, self.p = norm, count, norm.p

    def _apart(self, rows: Tensor) -> Tensor:
        return rows.reshape(len(rows) * self._count, -1)

    def measure(self, delta: Tensor) -> Tensor:
        return self._norm.measure(delta.unflatten(-1, (self._count, -1))).amax(-1)

    def project(self, delta: Tensor, radius: float) -> Tensor:
        return self._norm.project(self._apart(delta), radius).reshape(delta.shape)

    def steepest(self, gradient: Tensor, radius: float, low: Tensor, high: Tensor) -> Tensor:
        return self._norm.steepest(self._apart(gradient), radius, self._apart(low), self._apart(high)).reshape(
            low.shape
        )

    def direction(self, noise: Noise, size: int) -> Tensor:
        return torch.cat([self._norm.direction(noise, size // self._count) for _ in range(self._count)], -1)

    def inside(self, noise: Noise, size: int) -> Tensor:
        return torch.cat([self._norm.inside(noise, size // self._count) for _ in range(self._count)], -1)

    def to_whole(self, levels: Tensor, radius: float) -> Tensor:
        return self._norm.to_whole(self._apart(levels), radius).reshape(levels.shape)


NORMS: dict[str, Norm] = {"linf": Linf(), "l2": L2(), "l1": L1()}
