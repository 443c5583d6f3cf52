"""Fine-tunes a policy against attacks, for `feint harden`. It needs no critic, and none of the policy's training code.

Each round searches for an attack on the policy as it stands, and then trains against the attacks found so far.
The first rounds imitate the original policy on the true state. The others are PPO, from the best policy until then.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from feint.base.seeds import Seed
from feint.base.settings import Count, Settings
from feint.hardening.course import Course, Weights
from feint.hardening.director import Director
from feint.hardening.experience import Player, usual_states
from feint.hardening.learners import PPO, Imitation, Learner
from feint.hardening.opponents import Opponents, Standing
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


class Finetuning(Settings):
    steps: Annotated[Count, Field(le=10**9)] = 1_200_000
    """Of the environment, for training. The searches for attacks take about half as many again."""
    seed: Seed = 0

    @property
    def rounds(self) -> int:
        return min(max(self.steps // _STEPS_A_ROUND, _FEWEST_ROUNDS), _MOST_ROUNDS)


class Worst(NamedTuple):
    """What the searches of a fine-tuning found against one policy, by the metric."""

    mean: float
    episode: float


class Finetuned(NamedTuple):
    original: Worst
    hardened: Worst | None
    """None if no round beat the original."""


def finetune(
    settings: Finetuning,
    arena: Arena,
    student: Policy,
    found: Sequence[Attacker],
    tell: Callable[[str, Standing], None],
    *,
    restorable: bool,
) -> Finetuned:
    """Leaves the best weights in `student`.

    `student` starts as a copy of the arena's policy, and `found` are attacks on that. `restorable` says whether the
    simulator can be copied.
    """
    steps = max(settings.steps // settings.rounds, 1)
    with seeded(settings.seed):
        usual = usual_states(arena)
        director = None if arena.threat.is_constant else Director(arena, Features(arena)(usual[0]))
    opponents = Opponents(replace(arena, models=[student]), found, director, steps, settings.seed)
    course = Course(student, opponents, tell)

    def train(method: Callable[..., Learner], count: int, patience: int | None = None) -> None:
        course.return_to_best()
        with (
            seeded(settings.seed, len(course.rounds)) as rng,
            closing(Player(arena, student, opponents, usual, rng)) as player,
        ):
            course.train(method(player, rng, steps), count, patience)

    train(Imitation, round(_IMITATING * settings.rounds), _PATIENCE)
    train(partial(PPO, director=director), settings.rounds - len(course.rounds))
    gained = course.conclude(restorable=restorable)

    def worst(weights: Weights) -> Worst:
        standings = course.standings_of(weights)
        mean = arena.metric.worst((standing.attacked.metric for standing in standings), float)
        return Worst(mean, arena.metric.worst((standing.worst_episode for standing in standings), float))

    return Finetuned(worst(course.original.weights), worst(student.state_dict()) if gained else None)
