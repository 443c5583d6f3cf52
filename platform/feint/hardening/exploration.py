"""The noise with which a policy tries other actions, on the scale of its own outputs."""

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import one_hot
from torch.special import log_ndtr

from feint.base.seeds import Noise, PooledNoise
from feint.base.trees import Tree
from feint.victims.actions import Actions, Continuous, Discrete
from feint.victims.policy import Decision, Policy

_SPREAD = 0.5
"""Of a continuous action, as a share of how much it varies in play. It is wide so that a policy which survives it has
a margin against an attack, whose small pushes all go one way."""
_LEAD = 1.2
"""The usual lead of the best discrete action, in logits."""


class Exploring(Policy):
    """A policy with that noise in place of its own. Only in a stepper does it draw from it."""

    scale: Tensor
    draws = True

    def __init__(self, policy: Policy, usual: Actions, rng: np.random.Generator, share: float = 1) -> None:
        """`usual` are its outputs on states that it often meets. It has this `share` of the usual noise."""
        super().__init__()
        self.policy, self._rng = policy, rng
        self.recipe = policy.recipe
        self.normalizer = policy.normalizer
        if isinstance(usual, Continuous):
            varies = usual.greedy().std(0, correction=0)
            scale = _SPREAD * varies.clamp_min(max(0.1 * float(varies.mean()), 1e-3))
        else:
            best, second = usual.logits.topk(2).values.unbind(-1)
            leads = (best - second)[second.isfinite()]
            scale = leads.median().nan_to_num(1).clamp_min(1e-6) / _LEAD
        self.register_buffer("scale", share * scale)

    def initial_memory(self, batch: int) -> Tree:
        return self.policy.initial_memory(batch)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        decision = self.policy.acts(observation, memory)
        own = decision.actions
        if isinstance(own, Continuous):
            return Decision(Continuous(own.mean, self.scale.log(), own.low, own.high), memory=decision.memory)
        return Decision(Discrete(own.logits / self.scale), memory=decision.memory)

    def drawn(self, observation: Tree, memory: Tree, noise: Noise) -> Decision:
        """Not with the episodes' own draws, or one that is played again would try the same actions."""
        actions, _, _, memory = self(observation, memory)
        noise = PooledNoise(len(actions.parameters), self._rng)
        if isinstance(actions, Continuous):
            return Decision(Continuous(actions.sample(noise), None, actions.low, actions.high), memory=memory)
        chosen = one_hot(actions.sample(noise), actions.logits.shape[-1])
        return Decision(Discrete(actions.logits.where(actions.logits.isinf(), chosen)), memory=memory)


def log_probability(actions: Actions, taken: Tensor) -> Tensor:
    """[batch]. An action at its bound has the probability of all the draws that were clipped to it."""
    if isinstance(actions, Discrete):
        return _summed(actions.logits.log_softmax(-1).gather(-1, taken.long().unsqueeze(-1)))
    assert actions.log_std is not None
    std = actions.log_std.exp()
    distance = (taken - actions.mean) / std
    inside = Normal(actions.mean, std, validate_args=False).log_prob(taken)
    above = torch.where(taken >= actions.high, log_ndtr(-distance), inside)
    return _summed(torch.where(taken <= actions.low, log_ndtr(distance), above))


def action_noise(actions: Actions, taken: Tensor) -> Tensor:
    """[batch, outputs]: how the action that was taken differs from the expected one, on a scale of about 1."""
    if isinstance(actions, Discrete):
        return (one_hot(taken.long(), actions.logits.shape[-1]) - actions.logits.softmax(-1)).flatten(1)
    assert actions.log_std is not None
    return ((taken - actions.greedy()) / actions.log_std.exp()).reshape(len(taken), -1)


def _summed(parts: Tensor) -> Tensor:
    return parts.reshape(len(parts), -1).sum(-1)
