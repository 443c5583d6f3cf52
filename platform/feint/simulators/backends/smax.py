"""JaxMARL's SMAX against its scripted enemy. It has SMAC's maps by name, and other rules: the two do not compare."""

import contextlib
import io
from typing import Any

import numpy as np
from gymnasium import spaces

from feint.base.errors import needs_extra, unknown
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import AGENTS, ALIVE, MASK, TeamSpace
from feint.simulators.team import STATE, WON, team_space

with needs_extra("smax"), contextlib.redirect_stdout(io.StringIO()):
    from feint.simulators.backends.functional import Step, Task, registered  # isort: skip
    import jax
    import jax.numpy as jnp
    from jaxmarl.environments.smax import HeuristicEnemySMAX, smax_env


@registered
def by_id(name: str, recipe: Recipe) -> Task:
    if name not in smax_env.MAP_NAME_TO_SCENARIO:
        raise unknown("SMAX map", name, smax_env.MAP_NAME_TO_SCENARIO)
    arguments = dict(recipe.kwargs)
    shows_state = bool(arguments.pop(STATE, False))
    return Smax(HeuristicEnemySMAX(scenario=smax_env.map_name_to_scenario(name), **arguments), shows_state)


class Smax(Task):
    """The reward is the share of the enemy's health that was removed, plus 1 for a win."""

    packages = ("jaxmarl",)
    widths = reset_widths = (16,)

    def __init__(self, env: Any, shows_state: bool) -> None:
        """With `shows_state`, which is for learners, an observation also has the global state."""
        self._env = env
        self._shows_state = shows_state
        self.limit = env.max_steps
        self.actions = spaces.MultiDiscrete([env.num_ally_actions] * env.num_allies)
        team = team_space(env.agents, spaces.Box(-1, 1, (env.num_allies, env.obs_size)), self.actions)
        state = spaces.Box(-np.inf, np.inf, (env.state_size,))
        self.observations = TeamSpace({**team, STATE: state}, env.agents) if shows_state else team

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        observations, state = self._env.reset(key)
        return state, self._seen(observations, state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        env = self._env
        observations, state, rewards, _, _ = env.step_env(key, state, dict(zip(env.agents, action, strict=True)))
        ours, theirs = (side.any() for side in jnp.split(state.state.unit_alive, [env.num_allies]))
        seen = self._seen(observations, state)
        return Step(state, seen, rewards[env.agents[0]], ~(ours & theirs), False, {WON: ours & ~theirs})

    def _seen(self, observations: Any, state: Any) -> dict[str, jax.Array]:
        agents = self._env.agents
        legal = self._env.get_avail_actions(state)
        seen = {
            AGENTS: jnp.stack([observations[agent] for agent in agents]),
            ALIVE: state.state.unit_alive[: len(agents)],
            MASK: jnp.stack([legal[agent] for agent in agents]),
        }
        return seen | {STATE: observations["world_state"]} if self._shows_state else seen
