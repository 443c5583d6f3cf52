"""Environments as a learner meets them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import ClipReward, DtypeObservation, vector

from feint.base.seeds import MAX_SEED, Split
from feint.hardening.vector_attack import LastStep, VectorAttack
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.recipe import Recipe
from feint.simulators.team import STATE, Team
from feint.training.simulator_envs import SimulatorEnvs


def first_seed(seed: int, steps_done: int) -> int:
    """A resumed training plays other episodes."""
    return int(Split.FIT + seed + steps_done % MAX_SEED)


def learners_env(recipe: Recipe) -> gymnasium.Env:
    """Vectors are float32, Atari's rewards are clipped to ±1, and a user's own wrappers shape them as they will."""
    env = make_env(_for_learners(recipe))
    if isinstance(env.unwrapped, Team):
        return env.unwrapped.with_state(env)
    if recipe.atari:
        return ClipReward(env, -1, 1)
    return env if recipe.pixels or recipe.family == "smax" else DtypeObservation(env, np.float32)


def _for_learners(recipe: Recipe) -> Recipe:
    kwargs = recipe.kwargs | {STATE: True} if recipe.family == "smax" else recipe.kwargs
    return recipe.model_copy(update={"rewards": "wrapped", "kwargs": kwargs})


class AttackableEnvs(VectorWrapper):
    """It lets an attacker in."""

    attack: VectorAttack | None = None
    _last_step: LastStep | None = None

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        seen, info = self.env.reset(**keywords)
        self._ages = np.zeros(self.num_envs, int)
        self._over = np.zeros(self.num_envs, bool)
        return self._shown(seen), info

    def step(self, actions: Any) -> Any:
        seen, reward, terminated, truncated, info = self.env.step(actions)
        self._ages = np.where(self._over, 0, self._ages + 1)
        self._over = terminated | truncated
        return self._shown(seen), reward, terminated, truncated, info

    def _shown(self, seen: Any) -> Any:
        if self.attack:
            seen, self._last_step = self.attack(seen, self._ages, self._last_step)
        return seen


def learners_envs(recipe: Recipe, count: int) -> VectorEnv:
    backend = None if recipe.wrappers else batched_of(_for_learners(recipe))
    if backend is None:
        return AttackableEnvs(SyncVectorEnv([lambda: learners_env(recipe)] * count))
    with learners_env(recipe) as env:
        envs = SimulatorEnvs(backend, count, env.observation_space)
    return AttackableEnvs(vector.ClipReward(envs, -1, 1) if recipe.atari else envs)
