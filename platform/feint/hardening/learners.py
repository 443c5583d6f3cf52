"""Two ways to improve a policy from its play under attack."""

from collections import deque
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.base.seeds import PooledNoise
from feint.base.trees import Tree, tree_map
from feint.hardening.director import Director
from feint.hardening.experience import Experience, Player
from feint.hardening.exploration import departure, divergence, log_probability
from feint.hardening.smoothness import Smoothness
from feint.metrics import RETURN
from feint.threat.ball import Ball

_LENGTH = 64
"""Steps of each episode between updates."""
_MINIBATCHES = 8
_DISCOUNT, _TRACE, _CLIP = 0.995, 0.95, 0.2
_WANTED_KL = 0.01
_PENALISED = 4
"""The penalty on an unsteady action is taken on one step in this many."""
_ANCHOR = 0.8
"""The weight of imitation within PPO, under a metric that leaves the task's own reward out."""
_IMITATION_UPDATES = 96
_WORST_WEIGHT = 0.5
"""Of imitation under the worst perturbation, beside that under a random one."""
_WARM_UP_BATCHES = 4
_KEPT_BATCHES = 24


class Learner:
    name: ClassVar[str]
    first_learning_rate: ClassVar[float]

    def __init__(self, player: Player, rng: np.random.Generator, steps: int) -> None:
        """`steps` are those of each call of `train`."""
        self._player = player
        self._student = player.student
        self._rng = rng
        self._weights = list(player.student.parameters())
        self._optimiser = torch.optim.Adam(self._weights, self.first_learning_rate)
        self._length = int(np.clip(steps // player.rows, 2, _LENGTH))
        self._updates = max(steps // (self._length * player.rows), 1)

    def train(self) -> None:
        for _ in range(self._updates):
            experience = self._player.play(self._length)
            self._student.requires_grad_(True)
            with torch.enable_grad():
                self._learn(experience)
            self._student.requires_grad_(False)

    def review(self, *, keeps_clean: bool, is_best: bool) -> None:
        """Is told after each round whether the policy still does well without an attack, and is the best so far."""

    def _learn(self, experience: Experience) -> None:
        raise NotImplementedError

    def _moved(self, wanted: Tensor, clean: Tree, memory: Tree) -> tuple[Tensor, Tensor]:
        """The divergence from `wanted` under a new random perturbation, and after one gradient step from there."""
        arena = self._player.arena
        ball = Ball(arena.threat, arena.surface, clean)
        start = ball.project(ball.at_random(PooledNoise(ball.shape[0], self._rng))).requires_grad_()
        at_random = divergence(wanted, self._student(ball.apply(start), memory).actions)
        [gradient] = torch.autograd.grad(at_random.sum(), start, retain_graph=True)
        worst = ball.project(ball.steepest(gradient))
        return at_random, divergence(wanted, self._student(ball.apply(worst), memory).actions)

    def _minibatches(self, count: int, epochs: int) -> Iterator[Tensor]:
        for _ in range(epochs):
            yield from torch.as_tensor(self._rng.permutation(count)).chunk(_MINIBATCHES)

    def _descend(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimiser.step()


class Imitation(Learner):
    """DAgger: on what it is shown, the policy learns to do what the original does on the truth.

    That action does not depend on the perturbation, so each update draws new ones for the states that were played.
    """

    name = "imitation"
    first_learning_rate = 3e-4

    def __init__(self, player: Player, rng: np.random.Generator, steps: int) -> None:
        super().__init__(player, rng, steps)
        self._kept: deque[tuple] = deque(maxlen=2 if player.arena.pixels else _KEPT_BATCHES)

    def _learn(self, experience: Experience) -> None:
        self._kept.append((experience.clean, experience.memory, experience.teachers))
        kept = tree_map(lambda *parts: torch.cat(parts), *self._kept)
        size = len(experience.earned)
        for _ in range(_IMITATION_UPDATES):
            index = torch.as_tensor(self._rng.integers(size * len(self._kept), size=size // (2 * _MINIBATCHES)))
            clean, memory, teachers = tree_map(lambda part, index=index: part[index], kept)
            at_random, at_worst = self._moved(teachers, clean, memory)
            self._descend((at_random + _WORST_WEIGHT * at_worst).mean())


class PPO(Learner):
    """With a new critic that knows the true state and the attack, and SA-PPO's penalty on an unsteady action."""

    name = "PPO"
    first_learning_rate = 3e-5

    def __init__(self, player: Player, rng: np.random.Generator, steps: int, *, director: Director | None) -> None:
        super().__init__(player, rng, steps)
        self._director = director
        self._anchor = 0 if player.arena.metric == RETURN else _ANCHOR
        self._smoothness = Smoothness(continuous=isinstance(player.arena.spaces[1], spaces.Box))
        batches = [player.play(self._length) for _ in range(min(self._updates, _WARM_UP_BATCHES))]
        self._critic = Critic(torch.cat([each.situation for each in batches]), torch.cat([e.earned for e in batches]))
        for experience in batches * 4:
            self._advantages(experience)

    def review(self, *, keeps_clean: bool, is_best: bool) -> None:
        self._smoothness.review(keeps_clean=keeps_clean, is_best=is_best)

    def _learn(self, experience: Experience) -> None:
        advantages = self._advantages(experience)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        with torch.no_grad():
            before = self._student(experience.delivered, experience.memory).actions
            old = log_probability(before, experience.action)
        if self._director:
            departures = departure(before, experience.action)
            self._director.learn(experience.features, departures, advantages, self._minibatches(len(old), epochs=2))
        for index in self._minibatches(len(old), epochs=4):
            batch = experience.rows(index)
            actions = self._student(batch.delivered, batch.memory).actions
            ratio = (log_probability(actions, batch.action) - old[index]).clamp(max=5).exp()
            gain = torch.min(ratio * advantages[index], ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages[index])
            loss = (self._anchor * divergence(batch.teachers, actions) - gain).mean()
            if self._smoothness.weight:
                loss += self._smoothness.weight * self._unsteadiness(experience.rows(index[::_PENALISED]))
            self._descend(loss)
        with torch.no_grad():
            after = self._student(experience.delivered, experience.memory).actions
        self._adapt(float(divergence(before.parameters, after).mean()))

    def _unsteadiness(self, batch: Experience) -> Tensor:
        clean = self._student(batch.clean, batch.memory).actions.parameters
        _, at_worst = self._moved(clean, batch.clean, batch.memory)
        return at_worst.mean()

    def _adapt(self, change: float) -> None:
        """The weights are the user's, on any scale, so the learning rate is set by how much the policy changes."""
        group = self._optimiser.param_groups[0]
        factor = np.clip((_WANTED_KL / max(change, 1e-12)) ** 0.25, 0.5, 1.5)
        group["lr"] = float(np.clip(group["lr"] * factor, 1e-7, 3e-3))

    def _advantages(self, experience: Experience) -> Tensor:
        """By GAE. The critic then learns from them."""
        situations = experience.situation
        with torch.no_grad():
            values = self._critic(situations)
        advantages = _estimated(experience, values, self._player.rows)
        for index in self._minibatches(len(values), epochs=4):
            self._critic.learn(situations[index], (values + advantages)[index])
        return advantages


def _estimated(experience: Experience, values: Tensor, rows: int) -> Tensor:
    """Where an episode's steps stop before its end, the last state stands in for the next."""
    episodes = experience.episode.unique(return_inverse=True)[1]
    next_value = values.new_full((int(episodes.max()) + 1,), torch.nan)
    next_advantage = torch.zeros_like(next_value)
    advantages = torch.zeros_like(values)
    for start in reversed(range(0, len(values), rows)):
        now = slice(start, start + rows)
        own = episodes[now]
        following = next_value[own].where(next_value[own].isfinite(), values[now]) * ~experience.terminated[now]
        surprise = experience.earned[now] + _DISCOUNT * following - values[now]
        advantages[now] = surprise + _DISCOUNT * _TRACE * next_advantage[own]
        next_value[own] = values[now]
        next_advantage[own] = advantages[now]
    return advantages


class Critic(nn.Module):
    def __init__(self, situations: Tensor, earned: Tensor) -> None:
        super().__init__()
        self._mean = situations.mean(0)
        deviation = situations.std(0)
        self._std = deviation.where(deviation > 1e-6, 1)
        self._usual = earned.mean() / (1 - _DISCOUNT)
        self._scale = (earned.square().mean().sqrt() / (1 - _DISCOUNT) / 2).clamp_min(1e-8)
        width = 128
        self._layers = nn.Sequential(
            nn.Linear(len(self._mean), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        )
        self._optimiser = torch.optim.Adam(self._layers.parameters(), 1e-3)

    def forward(self, situations: Tensor) -> Tensor:
        return self._usual + self._scale * self._layers(((situations - self._mean) / self._std).clamp(-10, 10))[:, 0]

    @torch.enable_grad()
    def learn(self, situations: Tensor, returns: Tensor) -> None:
        self._optimiser.zero_grad()
        ((self(situations) - returns) / self._scale).square().mean().backward()
        self._optimiser.step()
