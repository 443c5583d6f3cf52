"""A policy's distribution over actions, in the environment's own units."""

from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor

from feint.seeds import Noise


@dataclass(frozen=True)
class Discrete:
    logits: Tensor
    """[batch, ..., actions]; the Q-values of a value-based policy. An illegal action has -inf."""

    @property
    def parameters(self) -> Tensor:
        return self.logits

    def finite(self) -> Tensor:
        return self.logits.amax(-1).isfinite()

    def greedy(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self, noise: Noise) -> Tensor:
        gumbel = -(-noise.uniform(*self.logits.shape[1:]).clamp_min(1e-12).log()).log()
        return (self.logits + gumbel).argmax(-1)


@dataclass(frozen=True)
class Continuous:
    mean: Tensor
    """[batch, ...], before clipping, so that it has a gradient at the bounds too."""
    log_std: Tensor | None
    """None for a deterministic policy."""
    low: Tensor
    high: Tensor

    @property
    def parameters(self) -> Tensor:
        return self.mean

    def finite(self) -> Tensor:
        return self.mean.isfinite() if self.log_std is None else self.mean.isfinite() & self.log_std.isfinite()

    def greedy(self) -> Tensor:
        return self.mean.clamp(self.low, self.high)

    def sample(self, noise: Noise) -> Tensor:
        if self.log_std is None:
            return self.greedy()
        return (self.mean + self.log_std.exp() * noise.normal(*self.mean.shape[1:])).clamp(self.low, self.high)


Actions: TypeAlias = Discrete | Continuous
