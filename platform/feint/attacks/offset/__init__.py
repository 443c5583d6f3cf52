"""`offset`: a perturbation with few parameters, searched for by the victim's returns."""

from contextlib import closing
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import MAX_STEPS, first_seed
from feint.attacks.learned import LearnedAttack
from feint.attacks.offset.evolution import Budget, Judge, evolve
from feint.attacks.offset.pattern import Pattern
from feint.base.seeds import Seed
from feint.base.settings import Count, unset
from feint.learning.features import Features
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.stepper import Stepper

_CLEAN_EPISODES, _CLEAN_STEPS = 4, 250
_CORNERS = 3.0
"""The first spread of a constant, at which most entries are cut off at the budget."""
_STILL_MOVABLE = 1.5
"""The most by which a constant is kept past the budget when the next round begins."""
_SEEDS_A_ROUND = 1000


class Offset(LearnedAttack):
    """A constant perturbation, then one that is linear in the state, found by CMA-ES. It needs no gradient."""

    shared_as: ClassVar[str] = "offset"

    rounds: Annotated[Count, Field(le=12)] = 2
    """The first searches among constants. Each later one goes on from the last, and lets the state count too."""
    train_steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """Steps of the victim in each round, at most: 300,000, or 20,000 on pixels, and at most 400 × `max_steps`."""
    horizon: Count | None = Field(None, exclude_if=unset)
    """The search cuts its episodes off after this many steps: about 500, unless given. Fewer leave time for more
    generations, where harm shows early."""
    patience: Count = Field(4, exclude_if=lambda value: value == 4)
    """A round ends after this many generations in a row whose best all leave the same value of the metric."""
    seed: Seed = 0
    """Of the episodes and the candidates."""

    def earlier(self) -> "Offset | None":
        return self.model_copy(update={"rounds": self.rounds - 1}) if self.rounds > 1 else None

    def seconds(self, pixels: bool, models: int) -> float:
        return (self.train_steps or _usual_steps(pixels)) * (1e-3 if pixels else 6e-5)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        steps = self.train_steps or min(_usual_steps(arena.pixels), 400 * arena.max_steps)
        with closing(arena.stepper()) as stepper:
            if fitting.earlier:
                pattern = self.attacker(fitting.earlier, arena)
            else:
                usual = _clean_features(stepper, Features(arena), first_seed(self.seed))
                pattern = Pattern(arena, usual.shape[1])
                pattern.learn_inputs(usual)
            judge = Judge(stepper, pattern, first_seed(self.seed) + self.rounds * _SEEDS_A_ROUND)
            centre, spread = self._first_guess(pattern.weights)
            start = pattern.weights if fitting.earlier else None
            seed = self.seed + self.rounds
            best, gain = evolve(
                judge, start, centre, spread, Budget(steps, self.horizon, self.patience), seed, fitting.monitor
            )
        pattern.weights.copy_(best)
        facts = {"simulated_steps": judge.simulated, "queries": judge.simulated if arena.asks_the_victim else 0}
        return Product(pattern.state_dict(), facts | ({"late_gain": gain} if fitting.earlier else {}))

    def _first_guess(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and the spread of this round's first generation."""
        spread = torch.zeros_like(weights)
        if self.rounds == 1:
            spread[:, 0] = _CORNERS
            return weights, spread
        spread[:, 0] = 1
        spread[:, 1:] = _STILL_MOVABLE / (weights.shape[1] - 1) ** 0.5
        sizes = weights.norm(dim=1, keepdim=True)
        most = _STILL_MOVABLE * (self.rounds - 1)
        return weights * (most / sizes.clamp_min(most)), spread

    def attacker(self, product: Product, arena: Arena) -> Pattern:
        pattern = Pattern(arena, len(product.tensors["mean"]))
        pattern.load_state_dict(product.tensors)
        return pattern


def _usual_steps(pixels: bool) -> int:
    return 20_000 if pixels else 300_000


def _clean_features(stepper: Stepper, features: Features, seed: int) -> Tensor:
    stepper.reset(range(seed, seed + _CLEAN_EPISODES))
    seen: list[Tensor] = []
    while stepper.running and len(seen) < _CLEAN_STEPS:
        seen.append(features.of(stepper.scene()))
        stepper.step(None, compare=False)
    return torch.cat(seen)
