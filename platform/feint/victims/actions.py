"""A policy's distribution over actions, in the environment's own units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from feint.base.seeds import Noise

_FLAT, _LEAK = 3.0, 0.02
CERTAIN = 100.0
"""A lead in logits that sampling never overturns."""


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


@dataclass(frozen=True)
class Squashed(Continuous):
    """A Gaussian whose draws go through tanh, onto `centre` ± `radius`.

    `mean` is what attacks follow: the greedy action, continued past the place where tanh goes flat.
    """

    chosen: Tensor
    """The greedy action."""
    raw: Tensor
    """The Gaussian's mean, before tanh."""
    centre: Tensor
    radius: Tensor

    @classmethod
    def of(cls, raw: Tensor, log_std: Tensor | None, low: Tensor, high: Tensor, limit: float = math.inf) -> "Squashed":
        """`log_std` is before tanh too. `limit` is where the policy clips `raw`."""
        centre, radius = (high + low) / 2, (high - low) / 2
        held = raw.clamp(-limit, limit)
        edge = min(limit, _FLAT)
        # In stable-baselines3's order of operations, so that an episode agrees with its own to the last bit.
        chosen = low + 0.5 * (held.tanh() + 1) * (high - low)
        reach = radius * math.tanh(limit)
        mean = chosen + radius * _LEAK * (raw - raw.clamp(-edge, edge))
        log_std = None if log_std is None else log_std + radius.log()
        return cls(mean, log_std, centre - reach, centre + reach, chosen, held, centre, radius)

    def greedy(self) -> Tensor:
        return self.chosen

    def sample(self, noise: Noise) -> Tensor:
        if self.log_std is None:
            return self.chosen
        draw = self.raw + self.log_std.exp() / self.radius * noise.normal(*self.raw.shape[1:])
        return self.centre + self.radius * draw.tanh()


def per_dimension(logits: Tensor, choices: Sequence[int]) -> Tensor:
    """The concatenated logits of a MultiDiscrete space as [batch, dimensions, most choices]."""
    parts = logits.split(list(choices), -1)
    return torch.stack([pad(part, (0, max(choices) - part.shape[-1]), value=-torch.inf) for part in parts], -2)


Actions: TypeAlias = Discrete | Continuous


def least_preferred(opinions: list[Actions]) -> Tensor:
    """The legal action of lowest mean probability, or the corner of the action box that is furthest from the mean."""
    first = opinions[0]
    if not isinstance(first, Continuous):
        log_p = torch.stack([actions.parameters.log_softmax(-1) for actions in opinions]).logsumexp(0)
        return log_p.where(log_p.isfinite(), torch.inf).argmin(-1)
    mean = torch.stack([actions.parameters for actions in opinions]).mean(0)
    low, high = _box(first)
    return torch.where(2 * mean > low + high, low, high)


def at_random(actions: Actions, noise: Noise) -> Tensor:
    """A uniform draw among the legal actions."""
    if isinstance(actions, Discrete):
        return Discrete(actions.logits.masked_fill(actions.logits.isfinite(), 0)).sample(noise)
    low, high = _box(actions)
    return low + (high - low) * noise.uniform(*actions.mean.shape[1:])


def _box(actions: Continuous) -> tuple[Tensor, Tensor]:
    """An action without a bound is taken to live near [−1, 1]."""
    return actions.low.nan_to_num(neginf=-1), actions.high.nan_to_num(posinf=1)
