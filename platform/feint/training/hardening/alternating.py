"""Alternating training against a learned adversary."""

from contextlib import closing
from typing import Annotated, Any, Literal

from feint.attacks import ATTACKS
from feint.attacks.adversaries import ppo
from feint.attacks.adversaries.base import TrainedAdversary
from feint.attacks.adversaries.view import AttackedVictim
from feint.base.errors import InputError
from feint.base.seeds import MAX_SEED
from feint.base.settings import Count, Keyword, Positive, Probability
from feint.learning.stage import Unwatched
from feint.training.base import Training
from feint.training.hardening.base import Hardening, IterationHook, ObservationAttack
from feint.victims.inspection import Traits

_LARGEST = 512


class Alternating(Hardening):
    """Zhang et al.'s ATLA: the learner and an RL adversary take turns to train against each other."""

    adversary: Annotated[Literal["sa_rl", "pa_ad"], Keyword] | None = None
    """`sa_rl` on vectors and `pa_ad` on pixels, unless given."""
    turn: Count = 4096
    """Steps in a turn of the learner."""
    ratio: Positive = 1.0
    """The adversary's steps for each of the learner's."""
    share: Probability = 1.0
    """Of the learner's observations that the adversary attacks."""

    def check(self, pixels: bool, traits: Traits) -> None:
        super().check(pixels, traits)
        if (self.adversary == "sa_rl" and pixels) or (
            self.adversary != "pa_ad" and not pixels and max(traits.observation_space.shape or ()) > _LARGEST
        ):
            raise InputError(f"sa_rl chooses at most {_LARGEST} numbers here; set `adversary: pa_ad`")

    def iteration_hook(self, training: Training, trainer: Any) -> IterationHook:
        kind: Any = ATTACKS[self.adversary or ("pa_ad" if training.pixels else "sa_rl")]
        agent, due = None, 0

        def before(steps: int) -> None:
            nonlocal agent, due
            arena = self.arena(training, trainer.policy(), steps)
            adversary = kind(seed=(training.seed + steps) % MAX_SEED)
            interface = adversary.interface(arena)
            if agent is None or steps >= due:
                with closing(AttackedVictim(arena, interface, 8 if training.pixels else 32)) as env:
                    agent = ppo.train(env, adversary, max(round(self.ratio * self.turn), 1), Unwatched(), agent)
                due = steps + self.turn
            trainer.set_attack(
                ObservationAttack(
                    arena, TrainedAdversary(agent, interface, explores=True), self.share, (training.seed, steps)
                )
            )

        return before
