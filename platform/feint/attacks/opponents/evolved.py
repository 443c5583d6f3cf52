"""`evolved`: an opponent that is linear in what it sees, searched for as `offset`'s errors are."""

from contextlib import closing
from itertools import count
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import MAX_STEPS, first_seed
from feint.attacks.offset.evolution import Beginning, Budget, evolve
from feint.attacks.offset.judge import Judge
from feint.attacks.offset.pattern import Family
from feint.attacks.opponents.player import Playing, Seat
from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, Name
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_SPREAD, _PATIENCE = 0.4, 6


class Evolved(Playing):
    """CMA-ES seeks a linear opponent. Of those that leave the same score, it prefers the nearest miss."""

    version: ClassVar[int] = 2

    start: Annotated[Literal["usual", "scratch"], Keyword] = "usual"
    """From `usual`, it seeks where to depart from the usual opponent's moves."""
    train_steps: Annotated[Count, Field(le=MAX_STEPS)] = 300_000
    """Steps of the game."""
    horizon: Count = 300
    """The search cuts its games off after this many steps."""
    margin: Name | None = None
    """The key of a number in the victim's `info` that falls as it nears a loss. Unless given, a near miss is a game
    that strays far from its usual course."""
    seed: Seed = 0
    """Of the games and the candidates."""

    def fit(self, fitting: Fitting) -> Product:
        arena, earlier = fitting.arena, fitting.earlier
        seat = Seat(arena, self.steps, self.start == "usual")
        family = _Linear(arena, seat, seat.usual_features(first_seed(0)))
        nothing = torch.zeros(seat.code.size, 1 + family.axes.shape[1])
        beginning = Beginning(nothing, nothing + _SPREAD, nothing[None], nothing)
        with closing(arena.stepper(copied=False)) as stepper:
            seeds = count(first_seed(self.seed))
            judge = Judge(stepper, family, seeds, self.horizon, arena.most_rows, self.margin, longest=self.horizon)
            beginning = Beginning.stored(earlier.tensors, nothing[None]) if earlier else beginning
            budget = Budget(self.train_steps, None, _PATIENCE)
            best, gain, state = evolve(judge, beginning, budget, self.seed, fitting.monitor)
        product = Product(state | {"weights": best}, arena.costs(judge.simulated) | {"late_gain": gain})
        return seat.stored(product, lambda features: best[:, 0] + family.inputs(features) @ best[:, 1:].T)


class _Linear(Family):
    """Its weights are [outputs, 1 + inputs]."""

    def __init__(self, arena: Arena, seat: Seat, usual_features: Tensor) -> None:
        super().__init__(arena, usual_features.shape[1])
        self._seat = seat
        self.learn_inputs(usual_features)

    def tried(self, scene: Scene, weights: Tensor) -> tuple[Tensor, Tensor]:
        features = self._seat.observe(scene)
        inputs = self.inputs(features)
        outputs = weights[..., 0] + (weights[..., 1:] @ inputs.unsqueeze(-1)).squeeze(-1)
        return self._seat.proposal(scene, self._seat.moves(features, outputs)), inputs.square().sum(-1)
