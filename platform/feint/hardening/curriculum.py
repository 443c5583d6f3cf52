"""Which of its opponents a policy is fine-tuned against in each round, and how it does against them."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch

from feint.attacks.beam import Student
from feint.attacks.offset import Offset
from feint.base.seeds import MAX_SEED, PooledNoise, Split
from feint.base.trees import Tree
from feint.hardening.adversary import OnlineAdversary
from feint.hardening.pool import Mixture, OpponentPool, fitted_attacker
from feint.learning.stage import Fitting
from feint.rollout import Attacker, collect
from feint.rollout.arena import Arena

_ACTIVE = 4
"""How many of the pool are trained against in one round."""
_JITTER = 0.3
"""A random bias of this share of ε keeps the policy from learning an attack by heart."""
_EPISODES_EACH = 6
_FINAL_ATTACKS = 16
_MOST_STUDENT_STEPS = 600_000
_TOLERATED_LOSS = 0.1


class Means(NamedTuple):
    """Over selection seeds, under one attack or none. The worst for the policy sorts first."""

    earned: float
    """It differs between two policies even where the metric is flat."""
    metric: float


class Evaluation(NamedTuple):
    clean: Means
    attacked: Means
    worst_episode: float = math.nan
    """Its metric, under any of the attacks."""

    @property
    def score(self) -> float:
        return self.clean.earned + self.attacked.earned

    def keeps_clean(self, original: "Evaluation") -> bool:
        """Whether little was lost without an attack, beside what the attacks took from the original."""
        at_stake = original.clean.earned - original.attacked.earned
        return original.clean.earned - self.clean.earned <= _TOLERATED_LOSS * at_stake


class Curriculum:
    """In its `mixture` an episode meets no attack, a random bias, the online adversary, or one of the pool."""

    def __init__(
        self,
        arena: Arena,
        found: Sequence[Attacker],
        adversary: OnlineAdversary | None,
        observation: Tree,
        steps: int,
        seed: int,
    ) -> None:
        """`observation` is any batch of the arena's, and `steps` are those of a round."""
        self._arena = arena
        self._adversary = adversary
        self._steps = steps
        self._seed = seed
        self._pool = OpponentPool(Offset(), [], found)
        self._active: list[int] = []
        shares = [0.1, 0.2, 0.45 if adversary else 0]
        shares += [(1 - sum(shares)) / _ACTIVE] * _ACTIVE
        bias_sizes = torch.tensor([0, 1] + [_JITTER] * (1 + _ACTIVE))
        rng = self._rng()
        turns = rng.choice(len(shares), 256 if arena.pixels else 4096, p=shares)
        biases = arena.channel.ball(observation, None).at_random(PooledNoise(len(turns), rng))
        self.mixture = Mixture([None] * len(shares), turns, biases * bias_sizes[turns.tolist(), None])

    def evaluate(self) -> Evaluation:
        """Searches for new attacks on the policy as it is now, and trains on against those that do it most harm."""
        rng = self._rng()
        self._search(self._steps // 2, rng)
        attackers = self._pool.attackers(self._arena)
        *older, second_newest, newest = range(len(attackers))
        candidates = list(dict.fromkeys([*self._active, second_newest, newest, *rng.permutation(older)[:3].tolist()]))
        evaluation, attacked = self._played([attackers[index] for index in candidates])
        self._activate([index for _, index in sorted(zip(attacked, candidates, strict=True))[:_ACTIVE]])
        return evaluation

    def evaluate_longer(self, restorable: bool) -> Evaluation:
        """Against a longer search, many more of the attacks so far, and `student` if the simulator can be copied.

        `student` finds failures that need well-timed pushes, which `offset` cannot make.
        """
        rng = self._rng()
        self._search(self._steps, rng)
        attackers = self._pool.attackers(self._arena)
        candidates = list(dict.fromkeys([*(attackers[index] for index in self._active), *attackers[-_FINAL_ATTACKS:]]))
        if restorable and not self._arena.threat.is_constant:
            steps = min(self._steps, _MOST_STUDENT_STEPS)
            student = Student(train_steps=steps, steps=1, seed=int(rng.integers(MAX_SEED)))
            candidates.append(fitted_attacker(student, self._arena))
        return self._played(candidates)[0]

    def state(self) -> dict[str, Any]:
        return {"pool": self._pool.products, "active": self._active}

    def restore(self, state: dict[str, Any]) -> None:
        self._pool.products = state["pool"]
        self._activate(state["active"])

    def _rng(self) -> np.random.Generator:
        """A new one after each search, so that a checkpoint need not hold it."""
        return np.random.default_rng([self._seed, len(self._pool.products)])

    def _activate(self, indices: list[int]) -> None:
        self._active = indices
        attackers = self._pool.attackers(self._arena)
        active = [attackers[indices[place % len(indices)]] for place in range(_ACTIVE)]
        self.mixture.attackers = [None, None, self._adversary, *active]

    def _search(self, steps: int, rng: np.random.Generator) -> None:
        """The best constant joins the pool, and then the best linear attack, if the threat lets the error change."""
        rounds = 1 if self._arena.threat.is_constant else 2
        seed = int(rng.integers(MAX_SEED))
        product = None
        for number in range(1, rounds + 1):
            search = Offset(rounds=number, train_steps=max(steps // rounds, 1), seed=seed)
            product = search.fit(Fitting(self._arena, earlier=product))
            self._pool.add(product)

    def _played(self, candidates: Sequence[Attacker]) -> tuple[Evaluation, list[Means]]:
        """They all play the same seeds, beside no attack and the online adversary. The list is of the candidates."""
        mixture = Mixture([None, self._adversary, *candidates])
        players = len(mixture.attackers)
        seeds = np.repeat(Split.SELECT.seeds(0, _EPISODES_EACH), players).tolist()
        earned, metric = np.zeros((2, len(seeds)))
        batch = max(self._arena.most_rows // players, 1) * players
        with closing(self._arena.stepper()) as stepper:
            for start in range(0, len(seeds), batch):
                stepper.reset(seeds[start : start + batch])
                for _, step in collect(stepper, mixture.propose):
                    earned[start + step.episodes] += step.earned
                    metric[start + step.episodes] = step.so_far
        by_attacker = (values.reshape(_EPISODES_EACH, -1).mean(0).tolist() for values in (earned, metric))
        means = list(map(Means, *by_attacker))
        return Evaluation(means[0], min(means), self._arena.metric.worst(metric.tolist(), float)), means[2:]
