"""The smoothness penalty of SA-PPO and SA-DQN (Zhang et al. 2020): how far a perturbation can move a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feint.attacks import objectives
from feint.base.seeds import PooledNoise
from feint.base.trees import Tree
from feint.rollout.arena import Arena
from feint.threat.ball import Ball
from feint.victims.actions import Actions, Discrete
from feint.victims.policy import Policy

_FIRST_WEIGHT, _MOST_WEIGHT = 0.1, 3.0
_FACTOR = 3
_DISCRETE_WEIGHT = 0.03
"""It does not rise, since flatter logits would satisfy it and leave every greedy action as it was."""


def ball_round(arena: Arena, observation: Tree) -> Ball:
    """As at an episode's first step, when only the errors that are added to an observation can change it."""
    return arena.channel.ball(observation, arena.channel.opening(observation))


def instability(
    policy: Policy, ball: Ball, observation: Tree, memory: Tree, rng: np.random.Generator, steps: int = 1
) -> Tensor:
    """[batch], with a gradient for the weights: the most that PGD finds in `ball`, which lies round `observation`.

    That is the KL divergence from the clean actions, or for Q-values a rival's lead, counted from −1.
    """
    clean, q_values, *_ = policy(observation, memory)
    distance = partial(divergence, clean.parameters) if q_values is None else partial(objectives.margin, clean)
    _, at_worst = perturbed_distances(distance, policy, ball, memory, rng, steps)
    return at_worst.clamp_min(-1)


def perturbed_distances(
    distance: Callable[[Actions], Tensor],
    policy: Policy,
    ball: Ball,
    memory: Tree,
    rng: np.random.Generator,
    steps: int = 1,
) -> tuple[Tensor, Tensor]:
    """Two of [batch]: the `distance` of its actions under a random perturbation, and after PGD from there."""

    def distance_at(delta: Tensor) -> Tensor:
        return distance(policy(ball.apply(delta), memory).actions)

    delta = ball.project(ball.at_random(PooledNoise(ball.shape[0], rng)))
    visited = []
    for _ in range(steps):
        visited.append(distance_at(delta.requires_grad_()))
        [gradient] = torch.autograd.grad(visited[-1].sum(), delta, retain_graph=True)
        if steps == 1:
            delta = ball.project(ball.steepest(gradient))
        else:
            delta = ball.climb(delta.detach(), gradient, 2.5 / steps * ball.eps)
    return visited[0], distance_at(delta)


def divergence(wanted: Tensor, actions: Actions) -> Tensor:
    """[batch]: the KL divergence of `actions` from the distribution with the logits or the mean `wanted`."""
    if isinstance(actions, Discrete):
        legal = wanted.isfinite()
        log_p = wanted.log_softmax(-1)
        parts = log_p.exp() * (log_p.where(legal, 0) - actions.logits.log_softmax(-1).where(legal, 0))
    else:
        assert actions.log_std is not None
        # Or the penalty would teach the policy to explore more widely.
        deviation = actions.log_std.detach().exp()
        parts = ((actions.mean - wanted) / deviation).square() / 2
    return parts.reshape(len(parts), -1).sum(-1)


@dataclass
class PenaltyWeight:
    """In a fine-tuning, it rises for as long as the task allows.

    Some tasks allow none. To hold a pendulum up on a wrong angle takes a high gain, which the penalty takes away.
    """

    value: float
    most: float
    of_best_round: float = 0.0

    @classmethod
    def initial(cls, *, continuous: bool) -> "PenaltyWeight":
        return cls(_FIRST_WEIGHT, _MOST_WEIGHT) if continuous else cls(_DISCRETE_WEIGHT, _DISCRETE_WEIGHT)

    def adapt(self, *, keeps_return: bool, is_best: bool) -> None:
        """After a round that costs return, it is never again above that which trained the best round."""
        if is_best:
            self.of_best_round = self.value
        if not keeps_return:
            self.most = min(self.of_best_round, self.value / _FACTOR)
        self.value = min(self.value * _FACTOR, self.most)
