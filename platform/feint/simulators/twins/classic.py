"""Gymnasium's classic control tasks, with the state of all rows in one array."""

import inspect
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import OrderEnforcing, TimeLimit
from torch import Tensor

from feint.base.devices import Rows, to_host
from feint.simulators import make_env
from feint.simulators.custom import layers_of
from feint.simulators.infos import ByKey
from feint.simulators.protocol import Batched, Fetch, Outcome, Simulator
from feint.simulators.recipe import Recipe
from feint.simulators.twins import equations

_PACKAGE = "gymnasium.envs.classic_control"
_EQUATIONS: dict[str, equations.Equations] = {
    f"{_PACKAGE}.cartpole:CartPoleEnv": equations.cart_pole,
    f"{_PACKAGE}.pendulum:PendulumEnv": equations.pendulum,
    f"{_PACKAGE}.acrobot:AcrobotEnv": equations.acrobot,
    f"{_PACKAGE}.mountain_car:MountainCarEnv": equations.mountain_car,
    f"{_PACKAGE}.continuous_mountain_car:Continuous_MountainCarEnv": equations.continuous_mountain_car,
}


def twin_for(recipe: Recipe) -> Batched | None:
    spec = gymnasium.registry.get(recipe.id)
    stepped = spec and _EQUATIONS.get(str(spec.entry_point))
    if not stepped:
        return None
    with make_env(recipe) as env:
        *wrappers, core = layers_of(env)
        if [type(wrapper) for wrapper in wrappers] != [TimeLimit, OrderEnforcing] or _is_patched(env):
            return None
        limit = env.get_wrapper_attr("_max_episode_steps")
        return Batched(
            open=partial(ClassicControl, core, stepped, limit),
            observations=env.observation_space,
            actions=env.action_space,
            limit=limit,
            packages=(),
            seeds_each_row=True,
        )


def _is_patched(env: gymnasium.Env) -> bool:
    """Code that someone has replaced, in any layer or in the task's module, may differ where no trial reaches."""
    kinds = {kind for layer in layers_of(env) for kind in type(layer).__mro__ if issubclass(kind, gymnasium.Env)}
    members = (member for kind in kinds for member in vars(kind).values() if not inspect.isgetsetdescriptor(member))
    methods = [member for member in members if callable(member) or hasattr(member, "__get__")]
    module = vars(sys.modules[type(env.unwrapped).__module__])
    named = (name for method in methods if inspect.isfunction(method) for name in method.__code__.co_names)
    helpers = filter(inspect.isfunction, map(module.get, named))
    return not all(map(_is_gymnasiums, [*methods, *helpers]))


def _is_gymnasiums(member: object) -> bool:
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return inspect.isfunction(function) and inspect.getfile(function).startswith(gymnasium.__path__[0] + os.sep)


class ClassicControl(Simulator):
    """The real environment gives it the constants and each start. After that these tasks draw nothing."""

    def __init__(self, env: Any, stepped: equations.Equations, limit: int) -> None:
        self._env = env
        self._stepped = stepped
        self._limit = limit
        self._state = np.zeros((0, 0))
        """[numbers, rows]"""
        self._ages = np.zeros(0, int)

    def join(self, seeds: Sequence[int]) -> Tensor:
        distinct, places = np.unique(seeds, return_inverse=True)
        starts = [(self._env.reset(seed=seed)[0], self._env.state) for seed in distinct.tolist()]
        observations, states = (np.array(part)[places] for part in zip(*starts, strict=True))
        self._state = np.concatenate([self._state.reshape(states.shape[1], -1), states.T], 1)
        self._ages = np.append(self._ages, np.zeros(len(seeds), int))
        return torch.as_tensor(observations)

    def step(self, actions: Tensor, fetch: Fetch = to_host) -> Outcome:
        played = fetch(actions).numpy(force=True).astype(self._env.action_space.dtype, copy=False)
        self._state, readings, reward, terminated = self._stepped(self._env, self._state, played, self._ages)
        self._ages = self._ages + 1
        rows = len(played)
        observation = torch.as_tensor(readings.T.astype(np.float32, order="C"))
        infos = ByKey({}, rows, np.arange(rows))
        return Outcome(observation, reward, terminated, self._ages >= self._limit, infos.won(), infos)

    def keep(self, rows: Rows) -> None:
        self.restore(self, rows, ())

    def restore(self, source: Simulator, rows: Rows, seeds: Sequence[int]) -> None:
        """`source` may also be the real simulator."""
        places = np.asarray(rows, int)
        if isinstance(source, ClassicControl):
            state, ages = source._state, source._ages
        else:
            distinct, places = np.unique(places, return_inverse=True)
            envs: list[Any] = []
            source.change(envs.append, distinct.tolist())
            state = np.array([env.unwrapped.state for env in envs], float).T
            ages = np.array([env.get_wrapper_attr("_elapsed_steps") for env in envs])
        self._state, self._ages = state.take(places, 1), ages[places]

    def close(self) -> None:
        """It holds nothing open."""
