"""Adversarial training."""

from typing import Any

from pydantic import Field

from feint.attacks import SingleAttack
from feint.attacks.learned import LearnedAttack
from feint.base.errors import InputError
from feint.base.settings import Probability
from feint.training.base import Training
from feint.training.defenses.base import Hardening, IterationHook, ObservationAttack
from feint.victims.inspection import Traits


class Adversarial(Hardening):
    """Behzadan and Munir: the learner plays on observations that are attacked, against its latest weights."""

    attack: SingleAttack = Field(default_factory=lambda: SingleAttack("pgd"))
    """Any attack that learns nothing; `pgd` unless given."""
    share: Probability = 0.5
    """Of the observations."""

    def check(self, pixels: bool, traits: Traits) -> None:
        super().check(pixels, traits)
        if isinstance(self.attack.attack, LearnedAttack) or not self.attack.attack.requires <= traits.offers:
            raise InputError(
                f"{self.attack.name} cannot attack this learner at each step; choose one such as pgd, or `alternating`"
            )

    def iteration_hook(self, training: Training, trainer: Any, kept: dict[str, Any]) -> IterationHook:
        def before(steps: int) -> None:
            arena = self.arena(training, trainer.policy(), steps)
            trainer.set_attack(ObservationAttack(arena, self.attack.attack, self.share, (training.seed, steps)))

        return before
