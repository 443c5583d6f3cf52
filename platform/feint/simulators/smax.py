"""JaxMARL's SMAX against its scripted enemy. It has SMAC's maps by name, and other rules: the two do not compare."""

import contextlib
import functools
import io
import json
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from feint.base.errors import needs_extra, unknown
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import AGENTS, ALIVE, MASK
from feint.simulators.team import STATE, WON, Team


def make(recipe: Recipe) -> gymnasium.Env:
    return Smax(*_compiled(recipe.id.partition("/")[2], json.dumps(recipe.kwargs)))


@functools.cache
def _compiled(name: str, keywords: str) -> tuple[Any, Any, Any]:
    """The simulator, and a batch's reset and step, each one call into XLA. Compiling them takes a while."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "feint" / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "0")
    with needs_extra("smax"), contextlib.redirect_stdout(io.StringIO()):
        import jax
        import jax.numpy as jnp
        from jaxmarl.environments.smax import HeuristicEnemySMAX, smax_env

    if name not in smax_env.MAP_NAME_TO_SCENARIO:
        raise unknown("SMAX map", name, smax_env.MAP_NAME_TO_SCENARIO)
    env = HeuristicEnemySMAX(scenario=smax_env.map_name_to_scenario(name), **json.loads(keywords))

    def view(observations: Any, state: Any, reward: Any) -> Any:
        legal = env.get_avail_actions(state)
        seen = [jnp.stack([part[agent] for agent in env.agents]) for part in (observations, legal)]
        return *seen, state.state.unit_alive, observations["world_state"], reward, state.state.step

    def reset(seed: Any) -> Any:
        key, start = jax.random.split(jax.random.key(seed))
        observations, state = env.reset(start)
        return (key, state), view(observations, state, jnp.float32(0))

    def step(carried: Any, actions: Any, restarts: Any, seed: Any) -> Any:
        key, now = jax.random.split(carried[0])
        observations, state, rewards, _, _ = env.step_env(now, carried[1], dict(zip(env.agents, actions, strict=True)))
        stepped = (key, state), view(observations, state, rewards[env.agents[0]])
        return jax.tree.map(lambda fresh, old: jnp.where(restarts, fresh, old), reset(seed), stepped)

    return env, jax.jit(jax.vmap(reset)), jax.jit(jax.vmap(step))


class Battles(VectorEnv):
    """Several at once, which costs little more than one. A battle that has ended restarts at its next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, team: "Smax", count: int) -> None:
        self._team = team
        self.num_envs = count
        self.single_observation_space = team.learners_space
        self.single_action_space = team.action_space
        self.observation_space = batch_space(team.learners_space, count)
        self.action_space = batch_space(team.action_space, count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._over = np.zeros(self.num_envs, bool)
        return self._take(*self._team.compiled[0](self._seeds()))[0], {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        stepped = self._team.compiled[1](self._carried, np.asarray(actions, np.int32), self._over, self._seeds())
        observation, reward, theirs, time = self._take(*stepped)
        ours = observation[ALIVE].any(1)
        decided = ~(ours & theirs)
        self._over = decided | (time >= self._team.limit)
        return observation, reward, decided, self._over & ~decided, {WON: ours & ~theirs}

    def _seeds(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=self.num_envs, dtype=np.uint32)

    def _take(self, carried: Any, view: Any) -> tuple[Any, ...]:
        self._carried = carried
        seen, legal, alive, state, reward, time = map(np.asarray, view)
        ours, theirs = np.split(alive, [seen.shape[1]], 1)
        observation = {AGENTS: seen, ALIVE: ours.astype(np.int8), MASK: legal.astype(np.int8), STATE: state}
        return observation, reward.astype(float), theirs.any(1), time


class Smax(Team):
    """The reward is the share of the enemy's health that was removed, plus 1 for a win."""

    packages = ("jaxmarl", "jax")

    def __init__(self, env: Any, *compiled: Any) -> None:
        self.compiled = compiled
        self.limit = env.max_steps
        seen = spaces.Box(-1, 1, (env.num_allies, env.obs_size))
        super().__init__(
            env.agents, seen, spaces.MultiDiscrete([env.num_ally_actions] * env.num_allies), env.state_size
        )
        self._battle = Battles(self, 1)

    def many(self, count: int) -> VectorEnv:
        return Battles(self, count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._only(self._battle.reset(seed=seed)[0]), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self._battle.step([action])
        return (
            self._only(observation),
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            {WON: bool(info[WON][0])},
        )

    def state(self) -> np.ndarray:
        return self._state

    def _only(self, batch: dict[str, np.ndarray]) -> Any:
        self._state = batch[STATE][0]
        return self._observation(batch[AGENTS][0], batch[ALIVE][0], batch[MASK][0])
