"""Adversarial training."""

from typing import Any

from pydantic import Field

from feint.attacks import NamedAttack
from feint.attacks.auto import Auto
from feint.attacks.learned import Learned
from feint.base.errors import InputError
from feint.base.settings import Probability
from feint.training.base import Training
from feint.training.hardening.base import Hardening, IterationHook, ObservationAttack
from feint.victims.inspection import Traits


class Adversarial(Hardening):
    """Behzadan and Munir: the learner plays on observations that are attacked, against its latest weights."""

    attack: NamedAttack = Field(default_factory=lambda: NamedAttack("pgd"))
    """Any attack that learns nothing; `pgd` unless given."""
    share: Probability = 0.5
    """Of the observations."""

    def check(self, pixels: bool, traits: Traits) -> None:
        super().check(pixels, traits)
        if isinstance(self.attack.attack, Learned | Auto) or not self.attack.attack.needs <= traits.offers:
            raise InputError(f"{self.attack.name} cannot attack this learner at each step; choose one such as pgd")

    def iteration_hook(self, training: Training, trainer: Any) -> IterationHook:
        def before(steps: int) -> None:
            arena = self.arena(training, trainer.policy(), steps)
            trainer.set_attack(ObservationAttack(arena, self.attack.attack, self.share, (training.seed, steps)))

        return before
