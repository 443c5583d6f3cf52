"""gymnax's environments, with any wrappers of their functional interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from feint.base.errors import InputError, needs_extra, unknown
from feint.simulators.backends.stated import stated_seconds
from feint.simulators.protocol import Batched
from feint.simulators.recipe import Recipe

with needs_extra("gymnax"):
    from feint.simulators.backends.functional import Step, Task, batched, registered, rewrapped  # isort: skip
    import gymnax
    import jax
    import jax.numpy as jnp
    from gymnax.environments.environment import Environment
    from gymnax.environments.spaces import gymnax_space_to_gym_space

_ENDING = ("terminated", "truncated", "final_observation")
"""What gymnax's `step` adds to the info."""


def by_function(recipe: Recipe, made: Any) -> Batched:
    env, params = made if isinstance(made, tuple) else (made, made.default_params)
    return batched(Gymnax(env, params, task_rewards=recipe.rewards != "wrapped"))


@registered
def by_id(name: str, recipe: Recipe) -> Task:
    """The argument `params` changes fields of the default parameters, and the others are those of `gymnax.make`."""
    if name not in gymnax.registered_envs:
        raise unknown("gymnax task", name, gymnax.registered_envs)
    arguments: dict[str, Any] = dict(recipe.kwargs)
    changes = arguments.pop("params", {})
    env, params = gymnax.make(name, **arguments)
    for field in changes:
        if field not in vars(params):
            raise unknown(f"parameter of {name}", field, vars(params))
    return Gymnax(env, params.replace(**changes), task_rewards=False)


class Gymnax(Task):
    packages = ("gymnax",)
    widths = (16, 64, 256, 1024, 4096)
    reset_widths = (16, 256)

    def __init__(self, env: Any, params: Any, task_rewards: bool) -> None:
        """With `task_rewards`, it pays what the environment does, whatever its wrappers make of that."""
        self.observations = _observation_space(env.observation_space(params))
        self.actions = gymnax_space_to_gym_space(env.action_space(params))
        self._params = params
        self.step_seconds = stated_seconds(params)
        wrappers = []
        while not isinstance(env, Environment):
            wrappers.append(env)
            env = vars(env)[_inner_name(env)]
        # A wrapper may repeat an action, so the limit is kept by the environment itself, and this only bounds it.
        has_usual_limit = type(env).is_truncated is Environment.is_truncated
        self.limit = int(params.max_steps_in_episode) if has_usual_limit else None
        self._env = self._core = _WithoutReset(env)
        for wrapper in reversed(wrappers):
            self._env = rewrapped(wrapper, _inner_name(wrapper), self._env)
        self._task_rewards = task_rewards and bool(wrappers)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        observation, state = self._env.reset(key, self._params)
        return state, observation

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        if self._task_rewards:
            with self._core.metered() as rewards:
                observation, state, _, *ends, info = self._env.step(key, state, action, self._params)
                reward = sum(rewards)
        else:
            observation, state, reward, *ends, info = self._env.step(key, state, action, self._params)
        if len(ends) == 1:
            # `LegacyStepAPIWrapper` has merged the two flags.
            only_truncated = info["truncated"] & ~info["terminated"]
            ends = [ends[0] & ~only_truncated, info["truncated"]]
        own = {name: value for name, value in info.items() if name not in _ENDING}
        terminated, truncated = ends
        return Step(state, observation, reward, terminated, truncated, own)


def _observation_space(space: Any) -> gymnasium.Space:
    """gymnax writes the largest float where there is no bound."""
    converted = gymnax_space_to_gym_space(space)
    if not isinstance(converted, gymnasium.spaces.Box) or converted.dtype != np.float32:
        return converted
    largest = np.finfo(np.float32).max
    low = np.where(converted.low > -largest, converted.low, -np.inf)
    high = np.where(converted.high < largest, converted.high, np.inf)
    return gymnasium.spaces.Box(low, high)


def _inner_name(wrapper: Any) -> str:
    """That of the attribute which holds what it wraps."""
    names = [name for name in ("_env", "env") if name in vars(wrapper)]
    if not names or "step" in vars(wrapper):
        raise InputError(
            f"{type(wrapper).__name__} is no wrapper of one gymnax environment; leave it out, since feint batches "
            "and resets the environment itself"
        )
    return names[0]


class _WithoutReset:
    """An environment whose `step` gives the last observation of an episode that ends, for its wrappers to work on."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._rewards: list[jax.Array] | None = None
        self._over: Any = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any = None) -> tuple[Any, ...]:
        env = self._env
        params = env.default_params if params is None else params
        with jax.disable_jit(False):
            if type(env).step is Environment.step:
                observation, state, reward, terminated, info = env.step_env(
                    jax.random.split(key)[0], state, action, params
                )
                truncated = env.is_truncated(state, params)
            else:
                observation, state, reward, terminated, truncated, info = env.step(key, state, action, params)
                observation = info.get("final_observation", observation)
        if self._rewards is not None:
            self._rewards.append(jnp.where(self._over, 0, reward))
            self._over = jnp.logical_or(self._over, jnp.logical_or(terminated, truncated))
        info = {**info, "terminated": terminated, "truncated": truncated, "final_observation": observation}
        return observation, state, reward, terminated, truncated, info

    @contextmanager
    def metered(self) -> Iterator[list[jax.Array]]:
        """The rewards that it pays within. The wrappers' own `jit` and loops are unrolled, or would hide those."""
        self._rewards = []
        try:
            with jax.disable_jit():
                yield self._rewards
        except jax.errors.UnexpectedTracerError:
            raise InputError(
                "a wrapper steps it inside `cond` or `while_loop`, so its own rewards cannot be counted; to count "
                "the wrapper's, add `rewards: wrapped` to `env`"
            ) from None
        finally:
            self._rewards = None
            self._over = False
