"""Two ways to improve a policy from its play under attack."""

from collections import deque
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.trees import tree_map
from feint.hardening.adversary import OnlineAdversary
from feint.hardening.experience import Experience, Sampler
from feint.hardening.exploration import action_noise, log_probability
from feint.hardening.penalty import PenaltyWeight, divergence, instability, perturbed_distances
from feint.learning.buffer import RolloutBuffer
from feint.learning.ppo import PPO
from feint.learning.value import ValueNetwork
from feint.metrics import RETURN

_LENGTH = 64
"""Steps of each episode between updates."""
_IMITATION_UPDATES, _IMITATION_MINIBATCHES = 96, 16
_WORST_WEIGHT = 0.5
"""Of imitation under the worst perturbation, beside that under a random one."""
_KEPT_BATCHES = 24
_WARM_UP_BATCHES = 4
_CRITIC_WIDTH, _CRITIC_RATE = 128, 1e-3
_WANTED_KL = 0.01
_PENALISED = 4
"""The smoothness penalty is taken on one step in this many."""
_ANCHOR = 0.8
"""The weight of imitation within PPO, under a metric that leaves the task's own reward out."""


class Learner:
    name: ClassVar[str]

    def __init__(
        self, sampler: Sampler, adversary: OnlineAdversary | None, rng: np.random.Generator, steps: int
    ) -> None:
        """`steps` are those of each call of `train`."""
        self._sampler = sampler
        self._student = sampler.student
        self._adversary = adversary
        self._rng = rng
        self._length = int(np.clip(steps // sampler.rows, 2, _LENGTH))
        self._updates = max(steps // (self._length * sampler.rows), 1)
        self._checkpointed: list[nn.Module | torch.optim.Optimizer] = [self._student]
        self._prepare()

    def train(self, report: Callable[[float], None]) -> None:
        """`report` is told the share that is done."""
        for update in range(self._updates):
            buffer = self._sampler.sample(self._length)
            self._student.requires_grad_(True)
            with torch.enable_grad():
                self._learn(buffer)
            self._student.requires_grad_(False)
            report((update + 1) / self._updates)
        self._sampler.make_way()

    def review(self, *, keeps_clean: bool, is_best: bool) -> None:
        """Is told after each round whether the policy still does well without an attack, and is the best so far."""

    def state(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self._checkpointed]}

    def restore(self, state: dict[str, Any]) -> None:
        for part, own in zip(self._checkpointed, state["parts"], strict=True):
            part.load_state_dict(own)

    def _prepare(self) -> None:
        raise NotImplementedError

    def _learn(self, buffer: RolloutBuffer[Experience]) -> None:
        raise NotImplementedError


class Imitation(Learner):
    """DAgger: on what it is shown, the policy learns to do what the original does on the truth.

    That action does not depend on the perturbation, so each update draws new ones for the states that were played.
    """

    name = "imitation"

    def _prepare(self) -> None:
        self._kept: deque[tuple] = deque(maxlen=2 if self._sampler.arena.pixels else _KEPT_BATCHES)
        self._optimiser = torch.optim.Adam(self._student.parameters(), 3e-4, fused=True)
        self._checkpointed.append(self._optimiser)

    def _learn(self, buffer: RolloutBuffer[Experience]) -> None:
        latest = buffer.kept()
        self._kept.append((latest.clean, latest.memory, latest.teachers))
        kept = tree_map(lambda *parts: torch.cat(parts), *self._kept)
        size = len(latest.action)
        for _ in range(_IMITATION_UPDATES):
            rows = torch.as_tensor(self._rng.integers(size * len(self._kept), size=size // _IMITATION_MINIBATCHES))
            clean, memory, teachers = tree_map(lambda part, rows=rows: part[rows], kept)
            ball = self._sampler.arena.channel.ball(clean, None)
            from_teacher = partial(divergence, teachers)
            at_random, at_worst = perturbed_distances(from_teacher, self._student, ball, memory, self._rng)
            self._optimiser.zero_grad()
            (at_random + _WORST_WEIGHT * at_worst).mean().backward()
            nn.utils.clip_grad_norm_(self._student.parameters(), 1.0)
            self._optimiser.step()


class Reinforcement(Learner):
    """PPO, with the smoothness penalty, and with a new critic that knows the true state and the attack."""

    name = "PPO"

    def _prepare(self) -> None:
        arena = self._sampler.arena
        self._anchor = 0 if arena.metric == RETURN else _ANCHOR
        self._penalty = PenaltyWeight.initial(continuous=isinstance(arena.spaces[1], spaces.Box))
        buffers = [self._sampler.sample(self._length) for _ in range(min(self._updates, _WARM_UP_BATCHES))]
        warm_up = [(buffer.trajectories(), buffer.kept().critic_inputs) for buffer in buffers]
        critic = ValueNetwork(warm_up[0][1].shape[1], _CRITIC_WIDTH, ongoing=True)
        self._ppo = PPO(
            self._student.parameters(),
            critic,
            self._rng,
            learning_rates=(3e-5, _CRITIC_RATE),
            discount=0.995,
            epochs=4,
            minibatches=8,
        )
        for trajectories, inputs in warm_up * 4:
            self._ppo.advantages(trajectories, inputs)
        self._checkpointed += [critic, self._ppo.optimiser]
        if self._adversary:
            self._checkpointed += [self._adversary.advantage, self._adversary.optimiser]

    def review(self, *, keeps_clean: bool, is_best: bool) -> None:
        self._penalty.adapt(keeps_clean=keeps_clean, is_best=is_best)

    def state(self) -> dict[str, Any]:
        return super().state() | {"penalty": astuple(self._penalty), "rates": self._ppo.learning_rates}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._penalty = PenaltyWeight(*state["penalty"])
        self._ppo.learning_rates = state["rates"]

    def _learn(self, buffer: RolloutBuffer[Experience]) -> None:
        experience = buffer.kept()
        advantages = self._ppo.advantages(buffer.trajectories(), experience.critic_inputs)
        with torch.no_grad():
            before = self._student(experience.delivered, experience.memory).actions
        if self._adversary:
            minibatches = self._ppo.minibatches(len(advantages), epochs=2)
            self._adversary.learn(experience.features, action_noise(before, experience.action), advantages, minibatches)
        self._ppo.improve(partial(self._evaluate, experience), log_probability(before, experience.action), advantages)
        with torch.no_grad():
            after = self._student(experience.delivered, experience.memory).actions
        self._adapt_rate(float(divergence(before.parameters, after).mean()))

    def _evaluate(self, experience: Experience, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of these steps' actions, and the loss that is added to PPO's."""
        batch = experience.rows(rows)
        actions = self._student(batch.delivered, batch.memory).actions
        loss = self._anchor * divergence(batch.teachers, actions).mean()
        if self._penalty.value:
            some = experience.rows(rows[::_PENALISED])
            ball = self._sampler.arena.channel.ball(some.clean, None)
            loss += self._penalty.value * instability(self._student, ball, some.clean, some.memory, self._rng).mean()
        return log_probability(actions, batch.action), loss

    def _adapt_rate(self, change: float) -> None:
        """The weights are the user's, on any scale, so the learning rate is set by how much the policy changes."""
        factor = np.clip((_WANTED_KL / max(change, 1e-12)) ** 0.25, 0.5, 1.5)
        rate = np.clip(self._ppo.learning_rates[0] * factor, 1e-7, 3e-3)
        self._ppo.learning_rates = (float(rate), _CRITIC_RATE)
