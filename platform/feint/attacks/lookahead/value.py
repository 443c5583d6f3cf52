"""How much the victim still earns from a state when its actions are noisy. It is low where a small push is fatal."""

from contextlib import closing
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.collection import first_seed
from feint.learning.buffer import RolloutBuffer
from feint.learning.descent import Descent, seeded
from feint.learning.encoders import ActionCode
from feint.learning.features import Features
from feint.learning.stage import Monitor
from feint.learning.value import ValueNetwork, fit_on_returns
from feint.rollout import Forced, collect
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.victims.actions import Discrete

_BATCH, _GAE_LAMBDA = 256, 0.98
_CORRELATION, _PERIOD, _WEAKEST, _STRONGEST = 0.8, 50, 0.1, 1.0
"""The noise's correlation from step to step, the steps for which its strength lasts, and that strength's range."""


class _Schedule(NamedTuple):
    envs: int
    width: int
    steps_an_update: int
    learning_rate: float


_USUAL = _Schedule(envs=32, width=128, steps_an_update=32, learning_rate=2e-3)
_ON_PIXELS = _USUAL._replace(envs=8)
_TINY = _Schedule(envs=128, width=64, steps_an_update=96, learning_rate=8e-3)


def _noisy_play(arena: Arena, steps: int, envs: int, seed: int) -> tuple[RolloutBuffer[Tensor], Tensor, int]:
    """Each step's features, those of the states where it stopped, and how many episodes ended. Nothing is perturbed."""
    rng = np.random.default_rng(seed)
    code = ActionCode(arena.spaces[1])
    features = Features(arena)
    seeds = count(first_seed(seed))
    noise = rng.normal(size=(envs, code.size))
    strength = np.zeros((envs, 1))

    def act(scene: Scene) -> Forced:
        clean = scene.models[0].clean.actions
        noisy = code(clean.greedy()) + torch.as_tensor(strength * noise).float()
        return Forced(objectives.favoured(clean, noisy) if isinstance(clean, Discrete) else code.decode(noisy))

    buffer = RolloutBuffer[Tensor]()
    ends = 0
    with closing(arena.stepper(copied=False)) as stepper:
        stepper.reset(list(islice(seeds, envs)))
        played = collect(stepper, act, seeds)
        for time in range(steps // envs):
            if time % _PERIOD == 0:
                strength = _WEAKEST * (_STRONGEST / _WEAKEST) ** rng.random((envs, 1))
            noise = _CORRELATION * noise + (1 - _CORRELATION**2) ** 0.5 * rng.normal(size=noise.shape)
            scene, transition = next(played)
            buffer.add(transition, features.of(scene))
            over = transition.ended != ""
            ends += int(over.sum())
            # New episodes come last, and take over the noise of those that ended.
            rows = over.argsort(stable=True)
            noise, strength = noise[rows], strength[rows]
        return buffer, features.of(stepper.scene()), ends


def usual_steps(pixels: bool) -> int:
    return 8000 if pixels else 64_000


def default_steps(arena: Arena) -> int:
    """Of noisy play. Short episodes need fewer."""
    return min(usual_steps(arena.pixels), 100 * arena.max_steps)


def fit_value(arena: Arena, steps: int, discount: float, seed: int, monitor: Monitor) -> tuple[ValueNetwork, float]:
    """Also gives the mean length of an episode."""
    schedule = _ON_PIXELS if arena.pixels else _TINY if arena.is_tiny and steps >= usual_steps(False) else _USUAL
    buffer, last_features, ends = _noisy_play(arena, steps, min(schedule.envs, steps), seed)
    features = buffer.kept()
    with seeded(seed):
        value = ValueNetwork(features.shape[-1], schedule.width)
    fit_on_returns(
        value,
        features,
        buffer.trajectories(finite_horizon=True),
        Descent(max(steps // schedule.steps_an_update, 1), schedule.learning_rate, seed, monitor),
        last_features=last_features,
        discount=discount,
        gae_lambda=_GAE_LAMBDA,
        batch=_BATCH,
    )
    return value, len(features) / max(ends, 1)
