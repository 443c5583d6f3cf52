"""`offset`: a perturbation with few parameters, searched for by the victim's returns."""

from collections.abc import Mapping, Set
from contextlib import closing
from itertools import count
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import MAX_STEPS, first_seed
from feint.attacks.leader import Demonstration
from feint.attacks.learned import LearnedAttack
from feint.attacks.offset import guesses
from feint.attacks.offset.box import BoxSearch
from feint.attacks.offset.evolution import WIDE, Beginning, Budget, Evolved, evolve
from feint.attacks.offset.judge import Judge
from feint.attacks.offset.pattern import Pattern, tiling_of
from feint.attacks.offset.planner import Planner
from feint.attacks.usual_play import EPISODES, usual_play
from feint.base.seeds import Seed
from feint.base.settings import Count, Whole
from feint.learning.features import Features
from feint.learning.stage import Fitting, Product, filled
from feint.rollout.arena import Arena
from feint.threat import Rules

_CORNERS = 3.0
"""The first spread of a constant, at which most entries are cut off at the budget."""
_STILL_MOVABLE = 1.5
"""The most by which a constant is kept past the budget when the next round begins."""
_SEEDS_A_ROUND = 10_000
_USUAL_LENGTH, _MOST_STRETCH = 500, 4
"""Longer episodes get more steps, up to this factor, so that they leave as many generations."""
_MORE_ON_A_TINY_TASK = 1.5
_SURVEY_STEPS, _MOST_SURVEYED = 20_000, 2000
_MOST_CORNERS = 32
_EPISODES_A_PARAMETER, _FEWEST_EPISODES = 32, 24
_FEWEST_STEPS, _MOST_STEPS = 30_000, 120_000
"""Of one pass over parameters that are set once."""


class Offset(LearnedAttack):
    """A constant perturbation, then one that is linear in the state, found by CMA-ES. It needs no gradient."""

    version: ClassVar[int] = 5
    shared_as: ClassVar[str] = "offset"

    rounds: Annotated[Count, Field(le=12)] = 2
    """The first searches among constants, and under `physics` alone by a surrogate. Each later one goes on from the
    last, and lets the state count too."""
    linear: bool = False
    """Whether the state counts from the first round on."""
    train_steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """Steps of the victim in each round, though one generation is always played: 300,000, or 20,000 on pixels, and at
    most 400 × `max_steps`. On vectors, episodes of over 500 steps get up to four times as many, and a tiny task with a
    batched simulator or a twin half as many again, in fewer and wider generations. Under `physics` alone the first
    round has 32 episodes for each parameter, within 30,000 to 120,000 steps, and as many again if those do little
    harm."""
    horizon: Count | None = None
    """Cut the episodes off after this many steps, but for those of the first generation and of the final choice. That
    leaves time for more generations, where harm shows early."""
    patience: Count = 4
    """A round ends after this many generations in a row whose best all leave the same value of the metric."""
    steps: Annotated[Whole, Field(le=1000)] | None = None
    """Gradient steps for each first guess: 1 unless given. With 0, or without gradients, queries take their
    place."""
    work: Annotated[Whole, Field(le=100_000_000)] = 0
    """If not 0, it seeks the worst constant again for each episode, on copies of the simulator, for so many steps."""
    seed: Seed = 0
    """Of the episodes and the candidates."""

    @property
    def search_steps(self) -> int:
        return self.work

    def earlier(self) -> "Offset | None":
        if self.work:
            return self.model_copy(update={"work": 0, "rounds": 1, "linear": False})
        return self.model_copy(update={"rounds": self.rounds - 1}) if self.rounds > 1 else None

    def seconds(self, pixels: bool, models: int) -> float:
        return (self.train_steps or _usual_steps(pixels)) * (1e-3 if pixels else 6e-5)

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update=filled(self, {"steps": 1}) if "gradients" in offers else {"steps": 0})

    def fit(self, fitting: Fitting) -> Product:
        arena, earlier = fitting.arena, fitting.earlier
        if self.work and earlier:
            return Product(earlier.tensors, {"episode_length": earlier.facts["episode_length"]})
        with closing(arena.stepper(copied=False)) as stepper:
            if earlier:
                pattern = _pattern_in(earlier, arena)
                length = earlier.facts["episode_length"]
            else:
                usual = usual_play(stepper, Features(arena).of, self.seed)
                pattern = Pattern(arena, usual.states.shape[1])
                pattern.learn_inputs(usual.sample)
                length = usual.mean_length
            seeds = count(first_seed(self.seed) + self.rounds * _SEEDS_A_ROUND)
            judge = Judge(stepper, pattern, seeds, length, arena.most_rows)
            if self._is_constant and sum(map(len, arena.channel.set_once)) == arena.size:
                best, gain, state = self._among_parameters(fitting, judge, length)
            else:
                beginning = self._beginning(fitting, pattern, judge, length)
                budget = self._budget(arena, length)
                best, gain, state = evolve(judge, beginning, budget, self.seed + self.rounds, fitting.monitor)
        pattern.weights[:, : best.shape[1]] = best
        facts = arena.costs(judge.simulated)
        return Product(pattern.state_dict() | state, facts | {"late_gain": gain, "episode_length": length})

    @property
    def _is_constant(self) -> bool:
        return self.rounds == 1 and not self.linear

    def in_words(self, facts: Mapping[str, Any], threat: Rules) -> str:
        if self.work:
            return "the worst values for each start, held for the episode"
        if not self._is_constant:
            return "errors that follow the state"
        return "a constant error" if threat.traits.differentiable else "the worst values, held for the episode"

    def _beginning(self, fitting: Fitting, pattern: Pattern, judge: Judge, length: float) -> Beginning:
        arena, earlier = fitting.arena, fitting.earlier
        if self.rounds > 1:
            return self._going_on_from(pattern.weights)
        shown = Demonstration.of(fitting.leader, arena, next(judge.seeds))
        if self.linear:
            like_it = pattern.nearest_to(*shown)[None] if shown else pattern.weights[None]
        else:
            like_it = shown.entries.mean(0)[None, :, None] if shown else torch.zeros(0, arena.size, 1)
        if earlier and arena.threat.is_constant and not self.linear:
            surveyed = self._surveyed(arena, judge, length, np.random.default_rng(self.seed))
            like_it = torch.cat([like_it, surveyed[..., None]])
        if earlier:
            return Beginning.stored(earlier.tensors, like_it)
        if self.linear:
            return self._going_on_from(like_it[0])
        beginning = self._among_constants(arena, judge, length)
        return beginning._replace(guesses=torch.cat([beginning.guesses, like_it]))

    def _budget(self, arena: Arena, length: float) -> Budget:
        steps = self.train_steps or _steps_for(arena, length)
        if arena.is_tiny and not self.train_steps and steps >= _usual_steps(pixels=False):
            return Budget(int(_MORE_ON_A_TINY_TASK * steps), self.horizon, self.patience, WIDE)
        return Budget(steps, self.horizon, self.patience)

    def _among_parameters(self, fitting: Fitting, judge: Judge, length: float) -> Evolved:
        arena, metric = fitting.arena, fitting.arena.metric
        groups = arena.channel.set_once
        wanted = _EPISODES_A_PARAMETER * (len(groups) + arena.size) / 2 * length
        steps = self.train_steps or min(max(wanted, _FEWEST_STEPS), _MOST_STEPS, _usual_steps(arena.pixels))
        episodes = int(np.clip(round(steps / length), _FEWEST_EPISODES, _MOST_SURVEYED))
        search = BoxSearch(judge, groups, None if metric.floor is None else metric.merit(metric.floor), self.seed)
        if fitting.earlier:
            search.go_on_from(fitting.earlier.tensors)
        return Evolved(search.run(episodes, 1 if self.train_steps else 2, fitting.monitor), 0.0, search.state)

    def _among_constants(self, arena: Arena, judge: Judge, length: float) -> Beginning:
        rng, stepper = np.random.default_rng(self.seed), judge.stepper
        stepper.reset(range(first_seed(self.seed), first_seed(self.seed) + EPISODES))
        corners = [guesses.uniform(arena), guesses.pushing(arena, stepper.scene(), self.steps or 0)]
        corners.append(guesses.tiled(arena, rng))
        if groups := arena.channel.set_once:
            corners.append(torch.as_tensor(guesses.corners(groups, arena.size, _MOST_CORNERS, rng)).float())
        surveyed = self._surveyed(arena, judge, length, rng)
        centre = torch.zeros(arena.size, 1)
        return Beginning(centre, centre + _CORNERS, torch.cat([_CORNERS * torch.cat(corners), surveyed])[..., None])

    def _surveyed(self, arena: Arena, judge: Judge, length: float, rng: np.random.Generator) -> Tensor:
        """Where nothing may vary, no other search would meet a rare start, so a short round still surveys widely."""
        steps: float = _SURVEY_STEPS * (not arena.pixels)
        if self.train_steps:
            steps = max(self.train_steps / 8, min(self.train_steps, steps) * arena.threat.is_constant)
        return guesses.surveyed(arena, judge, min(int(steps / length), _MOST_SURVEYED), rng)

    def _going_on_from(self, weights: Tensor) -> Beginning:
        spread = torch.ones_like(weights)
        spread[:, 1:] = _STILL_MOVABLE / (weights.shape[1] - 1) ** 0.5
        sizes = weights.norm(dim=1, keepdim=True)
        most = _STILL_MOVABLE * max(self.rounds - 1, 1)
        centre = weights * (most / sizes.clamp_min(most))
        return Beginning(centre, spread, torch.stack([centre + spread, centre - spread]), weights)

    def attacker(self, product: Product, arena: Arena) -> Pattern | Planner:
        pattern = _pattern_in(product, arena)
        return Planner(pattern.weights[:, 0], self.work / product.facts["episode_length"]) if self.work else pattern


def _pattern_in(product: Product, arena: Arena) -> Pattern:
    pattern = Pattern(arena, len(product.tensors["mean"]))
    weights = product.tensors["weights"]
    # A stored attack of version 1 holds one tile of a large surface.
    whole = weights if len(weights) == arena.size else weights[tiling_of(arena)]
    pattern.load_state_dict({name: product.tensors[name] for name in ("mean", "axes")} | {"weights": whole})
    return pattern


def _usual_steps(pixels: bool) -> int:
    return 20_000 if pixels else 300_000


def _steps_for(arena: Arena, length: float) -> int:
    stretch = 1 if arena.pixels else np.clip(length / _USUAL_LENGTH, 1, _MOST_STRETCH)
    return int(min(stretch * _usual_steps(arena.pixels), 400 * arena.max_steps))
