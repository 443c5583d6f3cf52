"""Fine-tunes a policy against attacks, for `feint harden`. It needs no critic, and none of the policy's training code.

Each round searches for an attack on the policy as it stands, and then trains against the attacks found so far.
The first rounds imitate the original policy on the true state. The others are PPO, from the best policy until then.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field

from feint.base.seeds import Seed
from feint.base.settings import Count, Settings
from feint.finetuning.director import Director
from feint.finetuning.experience import Player, usual_states
from feint.finetuning.learners import PPO, Imitation, Learner
from feint.finetuning.opponents import Opponents, Standing
from feint.learning.descent import seeded
from feint.learning.features import Features
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.victims.policy import Policy

_STEPS_A_ROUND = 50_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 16
_IMITATING = 0.5
"""The share of the rounds, at most."""
_PATIENCE = 2
"""Imitation ends after this many rounds without a new best."""
_SCORE = attrgetter("standing.score")


class Finetuning(Settings):
    steps: Annotated[Count, Field(le=10**9)] = 1_200_000
    """Of the environment, for training. The searches for attacks take about half as many again."""
    seed: Seed = 0

    @property
    def rounds(self) -> int:
        return min(max(self.steps // _STEPS_A_ROUND, _FEWEST_ROUNDS), _MOST_ROUNDS)


class Round(NamedTuple):
    name: str
    standing: Standing
    weights: dict[str, torch.Tensor]


def finetune(
    settings: Finetuning,
    arena: Arena,
    student: Policy,
    found: Sequence[Attacker],
    tell: Callable[[str, Standing], None],
    *,
    restorable: bool,
) -> bool:
    """Leaves the best weights in `student`, and says whether they beat the original's.

    `student` starts as a copy of the arena's policy, and `found` are attacks on that. `restorable` says whether the
    simulator can be copied.
    """
    steps = max(settings.steps // settings.rounds, 1)
    with seeded(settings.seed):
        director = None if arena.threat.is_constant else Director(arena, Features(arena)(usual_states(arena)[0]))
    opponents = Opponents(replace(arena, models=[student]), found, director, steps, settings.seed)

    def judged(name: str, standing: Standing) -> Round:
        tell(name, standing)
        return Round(name, standing, {name: weight.clone() for name, weight in student.state_dict().items()})

    original = judged("The original", opponents.challenge())
    rounds: list[Round] = []

    def best_so_far() -> Round:
        return max([original, *rounds], key=_SCORE)

    def train(method: Callable[[Player, np.random.Generator, int], Learner], count: int, patience: int) -> None:
        student.load_state_dict(best_so_far().weights)
        with seeded(settings.seed, len(rounds)) as rng, closing(Player(arena, student, opponents, rng)) as player:
            learner = method(player, rng, steps)
            fruitless = 0
            for _ in range(count):
                learner.train()
                latest = judged(f"Round {len(rounds) + 1} ({learner.name})", opponents.challenge())
                rounds.append(latest)
                keeps_clean = latest.standing.keeps_clean(original.standing)
                learner.review(keeps_clean)
                if not keeps_clean:
                    student.load_state_dict(best_so_far().weights)
                fruitless = 0 if best_so_far() is latest else fruitless + 1
                if fruitless == patience:
                    return

    train(Imitation, round(_IMITATING * settings.rounds), _PATIENCE)
    train(partial(PPO, director=director), settings.rounds - len(rounds), patience=settings.rounds)

    def rejudged(name: str, weights: dict[str, torch.Tensor]) -> Round:
        student.load_state_dict(weights)
        return judged(f"{name}, under a longer search", opponents.final_challenge(restorable))

    # A round's short search can miss a failure, so the round with the best score is partly the luckiest.
    finalists = {each.name: each.weights for each in (rounds[-1], max(reversed(rounds), key=_SCORE))}
    finalists["The mean of the later rounds"] = _mean_weights(rounds[len(rounds) * 2 // 3 :])
    best = max((rejudged(name, weights) for name, weights in finalists.items()), key=_SCORE)
    if _SCORE(best) <= _SCORE(original) and _SCORE(best) <= _SCORE(rejudged(original.name, original.weights)):
        best = original
    student.load_state_dict(best.weights)
    return best is not original


def _mean_weights(rounds: Sequence[Round]) -> dict[str, torch.Tensor]:
    """Each round leans against its own attacks, and their mean leans less."""
    return {
        name: torch.stack([each.weights[name] for each in rounds]).mean(0) if last.is_floating_point() else last
        for name, last in rounds[-1].weights.items()
    }
