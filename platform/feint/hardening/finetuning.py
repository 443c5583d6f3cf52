"""Fine-tunes a policy against attacks, for `feint harden`. It needs no critic, and none of the policy's training code.

Each round searches for an attack on the policy as it stands, and then trains against the attacks found so far.
The first rounds imitate the original policy on the true state. The others are PPO, from the best policy until then.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from feint.base.seeds import Seed
from feint.base.settings import Count, Settings
from feint.hardening.adversary import OnlineAdversary
from feint.hardening.curriculum import Curriculum
from feint.hardening.experience import Sampler, usual_states
from feint.hardening.learners import Imitation, Reinforcement
from feint.hardening.rounds import Finetuned, Rounds
from feint.learning.checkpoints import packed, unpacked
from feint.learning.descent import seeded
from feint.learning.stage import Monitor
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.victims.policy import Policy

_STEPS_A_ROUND = 50_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 16


class Finetuning(Settings):
    version: ClassVar[int] = 1

    steps: Annotated[Count, Field(le=10**9)] = 1_200_000
    """Of the environment, for training. The searches for attacks take about half as many again."""
    seed: Seed = 0

    @property
    def rounds(self) -> int:
        return min(max(self.steps // _STEPS_A_ROUND, _FEWEST_ROUNDS), _MOST_ROUNDS)


def finetune(
    settings: Finetuning,
    arena: Arena,
    student: Policy,
    found: Sequence[Attacker],
    monitor: Monitor,
    *,
    restorable: bool,
) -> Finetuned:
    """Leaves the best weights in `student`, which starts as a copy of the arena's policy.

    `found` are attacks on that policy, and `restorable` says whether the simulator can be copied. There is a checkpoint
    after each round. It holds no running episode, so a fine-tuning that resumes ends with other weights.
    """
    steps = max(settings.steps // settings.rounds, 1)
    with seeded(settings.seed):
        usual = usual_states(arena)
        adversary = None if arena.threat.is_constant else OnlineAdversary(arena, usual.observation)
    curriculum = Curriculum(replace(arena, models=[student]), found, adversary, usual.observation, steps, settings.seed)
    rounds = Rounds(settings.rounds, student, curriculum, monitor)
    state = unpacked(checkpoint) if (checkpoint := monitor.resume()) else {}
    if state:
        rounds.restore(state["rounds"])
        curriculum.restore(state["curriculum"])
    else:
        rounds.begin()
    for method in (Imitation, Reinforcement):
        if rounds.next_method() != method.name:
            continue
        rounds.return_to_best()
        with (
            seeded(settings.seed, rounds.done) as rng,
            closing(Sampler(arena, student, curriculum.mixture, usual, rng)) as sampler,
        ):
            learner = method(sampler, adversary, rng, steps)
            if method.name in state:
                learner.restore(state[method.name])
            while rounds.next_method() == method.name:
                rounds.train(learner)
                kept = {"rounds": rounds.state(), "curriculum": curriculum.state(), method.name: learner.state()}
                monitor.checkpoint(packed(kept))
    return rounds.conclude(arena.metric, restorable=restorable)
