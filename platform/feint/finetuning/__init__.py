"""Fine-tunes a policy against attacks, for `feint harden`. It needs no critic, and none of the policy's training code.

Each round searches for an attack on the policy as it stands, and then trains against the attacks found so far.
The first rounds imitate the original policy on the true state. The others are PPO, from the best policy until then.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, NamedTuple

import torch
from pydantic import Field

from feint.base.seeds import Seed
from feint.base.settings import Count, Settings
from feint.finetuning.experience import Player
from feint.finetuning.learners import PPO, Imitation, Learner
from feint.finetuning.opponents import Opponents, Standing
from feint.learning.descent import seeded
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.victims.policy import Policy

_STEPS_A_ROUND = 50_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 24
_IMITATING = 0.25
"""The share of the rounds."""


class Finetuning(Settings):
    steps: Annotated[Count, Field(le=10**9)] = 1_200_000
    """Of the environment, for training. The searches for attacks take about as many again."""
    seed: Seed = 0

    @property
    def rounds(self) -> int:
        return min(max(self.steps // _STEPS_A_ROUND, _FEWEST_ROUNDS), _MOST_ROUNDS)


class Round(NamedTuple):
    number: int
    method: str
    standing: Standing
    is_best: bool


def finetune(
    settings: Finetuning, arena: Arena, student: Policy, found: Sequence[Attacker], tell: Callable[[Round], None]
) -> Round:
    """Leaves in `student` the weights of the best round, which is round 0 if none has gained.

    `student` starts as a copy of the arena's policy, and `found` are attacks on that.
    """
    steps = max(settings.steps // settings.rounds, 1)
    opponents = Opponents(replace(arena, models=[student]), found, steps, settings.seed)
    best = Round(0, "original", opponents.challenge(), True)
    best_weights = _weights(student)
    tell(best)
    imitating = round(_IMITATING * settings.rounds)
    numbers = iter(range(1, settings.rounds + 1))
    methods: list[tuple[type[Learner], int]] = [(Imitation, imitating), (PPO, settings.rounds - imitating)]
    for method, rounds in methods:
        with seeded(settings.seed, rounds) as rng, closing(Player(arena, student, opponents, rng)) as player:
            learner = method(player, rng, steps)
            for _ in range(rounds):
                learner.train()
                standing = opponents.challenge()
                latest = Round(next(numbers), learner.name, standing, standing.score > best.standing.score)
                if latest.is_best:
                    best = latest
                    best_weights = _weights(student)
                tell(latest)
        student.load_state_dict(best_weights)
    return best


def _weights(policy: Policy) -> dict[str, torch.Tensor]:
    return {name: weight.clone() for name, weight in policy.state_dict().items()}
