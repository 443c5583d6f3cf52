"""Brax's protocol, which MuJoCo Playground's environments follow too."""

import warnings
from collections.abc import Container, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from feint.base.errors import InputError, needs_extra, unknown
from feint.simulators.backends.groups import groups_of
from feint.simulators.backends.stated import stated_seconds
from feint.simulators.protocol import Batched, Push
from feint.simulators.recipe import Recipe

with needs_extra("brax"):
    from feint.simulators.backends.functional import PushedField, Step, Task, batched, registered, rewrapped  # isort: skip
    import jax
    import jax.numpy as jnp
    import mujoco
    from brax import envs
    from brax.envs.wrappers.training import EpisodeWrapper
    from brax.io import mjcf

    from feint.simulators.backends.brax_physics import MjxModels
    from feint.simulators.backends.brax_pushes import pushed_field

_RESETTING = {"AutoResetWrapper", "BraxAutoResetWrapper", "EvalWrapper"}
_RANDOMISING = {"DomainRandomizationVmapWrapper": "_sys_v", "BraxDomainRandomizationVmapWrapper": "_mjx_model_v"}
"""Each with its attribute that holds the batch of models."""
_USUAL_LENGTH = 1000
"""That of `brax.envs.create`."""
_TASK_REWARD, _MODEL = "task_reward", "model_index"


def by_function(recipe: Recipe, made: Any) -> Batched:
    return batched(Brax(made, recipe))


@registered
def by_id(name: str, recipe: Recipe) -> Task:
    if name not in envs._envs:
        raise unknown("Brax task", name, envs._envs)
    with warnings.catch_warnings():
        # A policy belongs in the simulator that it was trained in, so advice to move to another would mislead.
        warnings.filterwarnings("ignore", message=".*not actively being maintained")
        return Brax(envs.create(name, **recipe.kwargs), recipe)


class Brax(Task):
    widths = (16, 64, 256)
    reset_widths = (16,)

    def __init__(self, env: Any, recipe: Recipe) -> None:
        self._env, self.limit, repeat = _single(env, metered=recipe.rewards != "wrapped")
        seconds = stated_seconds(env)
        self.step_seconds = seconds and seconds * repeat
        is_playground = hasattr(env, "mjx_model")
        self.packages = ("brax", "mujoco-mjx", *(["playground"] if is_playground else []))
        self.actions = spaces.Box(-1, 1, (env.action_size,))
        self._reset = jax.jit(self._env.reset)
        first = jax.eval_shape(self._reset, jax.random.PRNGKey(0)).obs
        is_grouped = isinstance(first, Mapping)
        self._groups = groups_of(recipe, first if is_grouped else ()) if is_grouped or recipe.groups else ()
        self.observations = spaces.Box(-np.inf, np.inf, jax.eval_shape(self._seen, first).shape)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state = self._reset(key) if self._has_own_model else self._env.reset(key)
        return state, self._seen(state.obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        """`key` goes unused, since these environments keep their own in the state."""
        if _TASK_REWARD in state.info:
            state.info[_TASK_REWARD] = jnp.zeros(())
        state = self._env.step(state, action)
        info = {**state.info, **state.metrics}
        done = state.done != 0
        timed_out = done & jnp.logical_or(info.get("truncation", 0), info.get("time_out", 0))
        return Step(
            state, self._seen(state.obs), info.pop(_TASK_REWARD, state.reward), done & ~timed_out, timed_out, info
        )

    def pushed_field(self, push: Push, leaves: Container[str]) -> PushedField:
        return pushed_field(self._env, push, leaves)

    @cached_property
    def models(self) -> MjxModels:
        def play() -> Any:
            return self._env.step(self._env.reset(jax.random.PRNGKey(0)), jnp.zeros(self._env.action_size))

        return MjxModels(self._env.unwrapped, play)

    @property
    def _has_own_model(self) -> bool:
        """Only then does the trace of its reset hold."""
        return "models" not in vars(self) or not self.models.is_in_use

    def _seen(self, observation: Any) -> jax.Array:
        if len(self._groups) > 1:
            return jnp.concatenate([observation[group].ravel() for group in self._groups])
        return observation[self._groups[0]] if self._groups else observation


def _single(env: Any, metered: bool) -> tuple[Any, int, int]:
    """The environment without the wrappers that batch or reset it, its episodes' most steps, and its repeats.

    If `metered`, its `info` has the sum of the rewards that the task itself pays, where a wrapper could change them.
    """
    wrappers = []
    while "env" in vars(env) and hasattr(env.env, "action_size"):
        wrappers.append(env)
        env = env.env
    config = getattr(env, "_config", {})
    length, repeat = config.get("episode_length", _USUAL_LENGTH), config.get("action_repeat", 1)
    has_episodes = any(isinstance(wrapper, EpisodeWrapper) for wrapper in wrappers)
    if metered and any(
        not type(wrapper).__module__.startswith(("brax.", "mujoco_playground.")) for wrapper in wrappers
    ):
        env = _Metered(env)
    batcher = ""
    for wrapper in reversed(wrappers):
        names = {kind.__name__ for kind in type(wrapper).__mro__}
        if randomising := names & _RANDOMISING.keys():
            batcher = type(wrapper).__name__
            env = _Randomised(env, wrapper, getattr(wrapper, _RANDOMISING[randomising.pop()]))
        elif "VmapWrapper" in names:
            batcher = type(wrapper).__name__
        elif isinstance(wrapper, EpisodeWrapper):
            length, repeat = wrapper.episode_length, wrapper.action_repeat
            env = rewrapped(wrapper, "env", env)
        elif names.isdisjoint(_RESETTING):
            if batcher:
                raise InputError(
                    f"{type(wrapper).__name__} lies outside {batcher}, and so works on a whole batch; put it round "
                    "the single environment, since feint batches that itself"
                )
            env = rewrapped(wrapper, "env", env)
    if repeat > 1 and not has_episodes:
        env = EpisodeWrapper(env, length, repeat)
    return env, -(-length // repeat), repeat


class _Metered(envs.Wrapper):
    def reset(self, rng: jax.Array) -> Any:
        state = self.env.reset(rng)
        return state.replace(info={**state.info, _TASK_REWARD: jnp.zeros(())})

    def step(self, state: Any, action: jax.Array) -> Any:
        earned = state.info[_TASK_REWARD]
        state = self.env.step(state, action)
        return state.replace(info={**state.info, _TASK_REWARD: earned + state.reward})


class _Randomised(envs.Wrapper):
    """The library gives each row of its batch one of the randomised models. Here each episode draws one of them."""

    def __init__(self, env: Any, wrapper: Any, models: Any) -> None:
        super().__init__(env)
        self._using = wrapper.v_env_fn
        self._models = models
        self._axes = wrapper._in_axes

    def reset(self, rng: jax.Array) -> Any:
        rng, draw = jax.random.split(rng)
        counts = self._map_randomised(lambda values, axis: values.shape[axis], otherwise=lambda _: None)
        index = jax.random.randint(draw, (), 0, max(jax.tree.leaves(counts), default=1))
        with self._using(self._model(index)):
            state = self.env.reset(rng)
        return state.replace(info={**state.info, _MODEL: index})

    def step(self, state: Any, action: jax.Array) -> Any:
        with self._using(self._model(state.info[_MODEL])):
            return self.env.step(state, action)

    def _model(self, index: jax.Array) -> Any:
        return self._map_randomised(lambda values, axis: jnp.take(values, index, axis), otherwise=lambda shared: shared)

    def _map_randomised(self, function: Any, otherwise: Any) -> Any:
        def leaf(axis: int | None, values: Any) -> Any:
            return otherwise(values) if axis is None else function(values, axis)

        return jax.tree.map(leaf, self._axes, self._models, is_leaf=lambda axis: axis is None)


class _WithSolmix:
    """A model as Brax 0.14 expects it, whose check of a model reads a field that MuJoCo 4 no longer has."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.geom_solmix = np.ones(model.ngeom)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


if not hasattr(mujoco.MjModel, "geom_solmix"):
    _validate_model = mjcf.validate_model
    mjcf.validate_model = lambda model: _validate_model(_WithSolmix(model))
