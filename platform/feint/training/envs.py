"""Environments as a learner meets them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import ClipReward, DtypeObservation

from feint.base.seeds import MAX_SEED, Split
from feint.hardening.vector_attack import LastStep, VectorAttack
from feint.simulators import make_env
from feint.simulators.recipe import Recipe
from feint.simulators.team import Team


def first_seed(seed: int, steps_done: int) -> int:
    """A resumed training plays other episodes."""
    return int(Split.FIT + seed + steps_done % MAX_SEED)


def learners_env(recipe: Recipe) -> gymnasium.Env:
    """Vectors are float32, Atari's rewards are clipped to ±1, and a user's own wrappers shape them as they will."""
    env = make_env(recipe.model_copy(update={"rewards": "wrapped"}))
    if isinstance(env.unwrapped, Team):
        return env.unwrapped.with_state(env)
    if recipe.atari:
        return ClipReward(env, -1, 1)
    return env if recipe.pixels else DtypeObservation(env, np.float32)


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
    env = make_env(recipe)
    faster = env.many(count) if isinstance(env, Team) else None
    env.close()
    return faster or AttackableEnvs(SyncVectorEnv([lambda: learners_env(recipe)] * count))
