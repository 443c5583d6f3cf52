"""`burst`: saves up a share of the steps, and spends it all at once."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from feint.attacks.collection import first_seed
from feint.attacks.learned import LearnedAttack
from feint.base.seeds import Seed
from feint.base.settings import Count
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene
from feint.threat import Rules

_LENGTHS = sorted({round(2 ** (power / 2)) for power in range(21)})


class Burst(LearnedAttack):
    """Loses readings, or plays the least preferred action, in runs of the length that does most harm."""

    episodes: Annotated[Count, Field(le=4096)] = 8
    """On which each length is tried."""
    seed: Seed = 0
    """Of those episodes."""

    def why_not_on(self, threat: Rules, discrete_actions: bool) -> str:
        if threat.traits.is_rationed(discrete_actions):
            return ""
        return "is for lost readings and for replaced discrete actions"

    def seconds(self, pixels: bool, models: int) -> float:
        return self.episodes * (20 if pixels else 1)

    def fit(self, fitting: Fitting) -> Product:
        """It tries ever longer runs, until no episode lasts long enough to save up for one."""
        arena = fitting.arena
        seeds = range(first_seed(self.seed), first_seed(self.seed) + self.episodes)
        severities = {}
        simulated = 0
        for length in _LENGTHS:
            episodes = play(arena.stepper(), _Runs(length, arena), seeds)
            severities[length] = arena.metric.severity(episodes)
            simulated += sum(episode["length"] for episode in episodes)
            fitting.monitor.report(len(severities) / len(_LENGTHS))
            if length >= arena.eps * max(episode["length"] for episode in episodes):
                break
        return Product({}, {"length": min(severities, key=severities.__getitem__), **arena.costs(simulated)})

    def attacker(self, product: Product, arena: Arena) -> "_Runs":
        return _Runs(product.facts["length"], arena)


@dataclass
class _Runs:
    length: int
    arena: Arena

    def propose(self, scene: Scene) -> Tensor:
        assert scene.threat_state is not None
        saved, run = scene.threat_state.chunk(2, 1)
        spending = scene.ball.eps * torch.logical_or(saved >= self.length, run > 0)
        if self.arena.threat.traits.senses:
            return spending
        choices = scene.models[0].clean.actions.parameters.shape[-1]
        return spending * one_hot(scene.worst(), choices).flatten(1)
