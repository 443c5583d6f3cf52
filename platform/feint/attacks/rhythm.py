"""`rhythm`: errors that keep time, searched for as `offset`'s are. It is feint's own."""

import math
from collections.abc import Mapping
from contextlib import closing
from itertools import count
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from feint.attacks.annealing import Annealing, Baseline, annealed_if_possible
from feint.attacks.collection import MAX_STEPS, first_seed
from feint.attacks.controls import Controls, Steering
from feint.attacks.leader import Demonstration
from feint.attacks.offset.evolution import Beginning, Budget, evolve
from feint.attacks.offset.judge import Judge
from feint.attacks.offset.pattern import Family
from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, Name
from feint.learning.features import principal_components
from feint.learning.stage import Fitting, Product, Stage
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat import Rules
from feint.threat.times import Clock

Shape: TypeAlias = Literal["oscillation", "gait", "strike"]
_TERMS, _TIMES = 3, 2
_FEW_NUMBERS = 4
"""So few errors are chosen as they are, which also finds corners that a gradient misses."""
_USUAL_STEPS, _HORIZON, _PATIENCE = 300_000, 200, 6
_SURVEY_SHARE, _SURVEYED_AT_ONCE, _KEPT_OF_A_SURVEY = 0.3, 64, 4
_SIZE, _SPREAD, _SPREAD_OF_A_TIME = 2.0, 1.2, 0.15


class Rhythm(Steering):
    """An oscillation, or a wind-up and then a strike, found by CMA-ES. It needs no gradient."""

    version: ClassVar[int] = 2

    family: Annotated[Shape, Keyword] = "oscillation"
    """`oscillation` follows the clock. `gait` follows the phase of the victim's own strongest cycle. `strike` holds one
    direction and then another, each for a time of its own, and repeats."""
    train_steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """Steps of the victim: 300,000, and at most 400 × `max_steps`, unless given."""
    horizon: Count = _HORIZON
    """The search cuts its episodes off after this many steps."""
    margin: Name | None = None
    """The key of a number in `info` that falls as the victim nears failure. Unless given, it goes by the victim's
    distance from its usual states."""
    seed: Seed = 0
    """Of the episodes and the candidates."""

    def earlier(self) -> Stage:
        return Baseline()

    def seconds(self, pixels: bool, models: int) -> float:
        return (self.train_steps or _USUAL_STEPS) * (5e-3 if pixels else 1e-4)

    def in_words(self, facts: Mapping[str, Any], threat: Rules) -> str:
        return facts.get("in_words", "errors that keep time")

    def fit(self, fitting: Fitting) -> Product:
        return annealed_if_possible(self._fit, fitting)

    def _fit(self, fitting: Fitting) -> Product:
        arena, earlier = fitting.arena, fitting.earlier
        assert earlier
        steps = self.train_steps or min(_USUAL_STEPS, 400 * arena.max_steps)
        length = min(earlier.facts["episode_length"], self.horizon)
        goes_on = "centre" in earlier.tensors
        waves = self.attacker(earlier, arena) if goes_on else self._waves(arena, earlier.tensors["states"].shape[1])
        with closing(arena.stepper(copied=False)) as stepper:
            annealing = Annealing(arena, stepper, earlier.facts, 1)
            seeds = count(first_seed(self.seed))
            judge = Judge(stepper, waves, seeds, length, arena.most_rows, self.margin, annealing, self.horizon)
            shown = Demonstration.of(fitting.leader, arena, next(seeds)) if len(waves.controls.lasting) else None
            if goes_on:
                beginning = Beginning.stored(earlier.tensors, waves.holding(waves.weights[None], shown))
            else:
                waves.learn_inputs(earlier.tensors["states"])
                beginning = _surveyed(waves, judge, _SURVEY_SHARE * steps, shown, np.random.default_rng(self.seed))
            budget = Budget(max(steps - judge.simulated, 1), None, _PATIENCE)
            waves.weights, gain, state = evolve(judge, beginning, budget, self.seed, fitting.monitor)
        facts = arena.costs(judge.simulated)
        words = waves.in_words(Clock(arena.recipe, arena.threat.step_seconds).step_seconds)
        found = {"late_gain": gain if annealing.multiple == 1 else 0, "in_words": words}
        return Product(waves.state_dict() | state, facts | annealing.facts | found)

    def attacker(self, product: Product, arena: Arena) -> "Waves":
        waves = self._waves(arena, len(product.tensors["mean"]))
        waves.load_state_dict({name: product.tensors[name] for name in waves.state_dict()})
        return waves

    def _waves(self, arena: Arena, features: int) -> "Waves":
        is_small = arena.channel.has_gradient.sum() <= _FEW_NUMBERS
        return Waves(arena, features, self.family, Controls(arena, 0 if is_small else self.steps or 0))


class Waves(Family):
    """The controls are a sum of three terms. The `weights` are the logarithms of two times in steps, a vector of
    controls for each term, and then what lasts for the episode."""

    cycle: Tensor
    """[features, 2]: the plane in which the victim's usual states vary most."""

    def __init__(self, arena: Arena, features: int, shape: Shape, controls: Controls) -> None:
        super().__init__(arena, features)
        self.controls, self._shape, self._size = controls, shape, arena.size
        self._parts = [_TIMES, _TERMS * controls.size, len(controls.lasting)]
        self.register_buffer("weights", torch.zeros(sum(self._parts)))
        self.register_buffer("cycle", torch.zeros(features, 2))

    def learn_inputs(self, features: Tensor) -> None:
        super().learn_inputs(features)
        scale = features.std(0, correction=0) + 1e-6 * (1 + self.mean.abs())
        _, vectors = principal_components((features - self.mean) / scale, 2)
        self.cycle[:, : vectors.shape[1]] = vectors / scale[:, None]

    def tried(self, scene: Scene, weights: Tensor) -> tuple[Tensor, Tensor]:
        assert scene.ages is not None
        features = self.features.of(scene)
        times, vectors, lasting = weights.split(self._parts, 1)
        terms = self._terms(_steps_of(times), scene.ages, features)
        choice = (terms.unsqueeze(1) @ vectors.unflatten(1, (_TERMS, -1))).squeeze(1)
        held = torch.zeros(len(weights), self._size).index_copy(1, self.controls.lasting, lasting)
        return self.controls.propose(scene, choice, held), self.inputs(features).square().sum(-1)

    def _terms(self, times: Tensor, ages: Tensor, features: Tensor) -> Tensor:
        first, second = times.T
        if self._shape == "strike":
            is_winding = (ages % (first.round() + second.round()) < first.round()).float()
            return torch.stack([torch.zeros_like(first), is_winding, 1 - is_winding], 1)
        if self._shape == "gait":
            cosine, sine = normalize((features - self.mean) @ self.cycle).T
        else:
            phase = math.pi * ages / first
            cosine, sine = phase.cos(), phase.sin()
        return torch.stack([torch.ones_like(first) / 2, cosine, sine], 1)

    def holding(self, weights: Tensor, shown: Demonstration | None) -> Tensor:
        """These weights, with what the leader holds for the episode."""
        if shown is None:
            return weights
        lasting = shown.entries[0, self.controls.lasting].expand(len(weights), -1)
        return torch.cat([weights[:, : sum(self._parts[:2])], lasting], 1)

    def in_words(self, step_seconds: float | None) -> str:
        def lasting(steps: float) -> str:
            return f"{steps * step_seconds:.2g} s" if step_seconds else f"{steps:.3g} steps"

        first, second = _steps_of(self.weights[:_TIMES]).tolist()
        if self._shape == "strike":
            return f"a wind-up of {lasting(round(first))}, then a strike of {lasting(round(second))}"
        if self._shape == "gait":
            return "shaking in step with its own motion"
        return (
            f"shaking at {1 / (2 * first * step_seconds):.2g} Hz"
            if step_seconds
            else f"shaking every {lasting(2 * first)}"
        )


def _steps_of(times: Tensor) -> Tensor:
    return times.clamp(0, 12).exp()


def _surveyed(
    waves: Waves, judge: Judge, steps: float, shown: Demonstration | None, rng: np.random.Generator
) -> Beginning:
    """The worst of many rhythms of all speeds. An evolution alone would keep to the first resonance that it met."""
    longest = math.log(max(judge.length / 2, 2))
    kept = torch.zeros(0, len(waves.weights))
    at_once = int(np.clip(steps / judge.length, 2 * _KEPT_OF_A_SURVEY, _SURVEYED_AT_ONCE))
    while not len(kept) or judge.simulated < steps:
        drawn = _SIZE * rng.standard_normal((at_once, len(waves.weights)), np.float32)
        drawn[:, 0] = longest * (np.arange(at_once) + rng.random()) / at_once
        drawn[:, 1] = drawn[:, 0] * rng.uniform(0, 1.2, at_once)
        tried = torch.cat([kept, waves.holding(torch.as_tensor(drawn), shown)])
        kept = tried[judge.side_by_side(tried, 0, 1).order()[:_KEPT_OF_A_SURVEY].tolist()]
    spread = torch.full_like(waves.weights, _SPREAD)
    spread[:_TIMES] = _SPREAD_OF_A_TIME
    return Beginning(kept[0], spread, kept)
