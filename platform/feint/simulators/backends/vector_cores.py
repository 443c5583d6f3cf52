"""The innermost layer of a vector environment. Each library takes seeds, and resets some rows, in its own way."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from feint.base.trees import Tree
from feint.simulators.backends import is_envpool, made_by
from feint.simulators.backends.stated import stated_seconds
from feint.simulators.custom import Conformed, PrivateGenerators, freeze, is_learning, layers_of, unfrozen
from feint.simulators.recipe import Recipe
from feint.simulators.rewards import Meter, OwnRewards


class Core:
    """Of a class that feint does not know, such as `CartPoleVectorEnv` or a user's own. It takes one seed."""

    takes_seeds = False
    """Whether it takes one for each row."""
    resets_rows = False
    """Whether it is known to reset only the rows of a mask."""
    packages: tuple[str, ...] = ()

    def __init__(self, recipe: Recipe, layers: list[Any], seeds: Sequence[int]) -> None:
        self.env = layers[-1]

    def stated_mode(self) -> AutoresetMode | None:
        """By its own attribute first, since Gymnasium writes the mode into metadata that a whole class shares."""
        stated = getattr(self.env, "autoreset_mode", None) or (self.env.metadata or {}).get("autoreset_mode")
        return next((mode for mode in AutoresetMode if stated in (mode, mode.value)), None)

    def limit(self) -> int | None:
        holders = self.env, getattr(self.env, "spec", None)
        limits = (getattr(holder, "max_episode_steps", None) for holder in holders)
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)

    def step_seconds(self) -> float | None:
        return stated_seconds(self.env)

    def arguments(self, asked: dict[str, Any], mask: np.ndarray, seeds: np.ndarray) -> dict[str, Any]:
        """For its `reset`, in place of those that the wrappers have `asked`. There is a seed for each place."""
        return asked

    def rest(self, idle: np.ndarray) -> None:
        """Skips these places from now on, if it can."""


class _WithMask(Core):
    takes_seeds = resets_rows = True

    def arguments(self, asked: dict[str, Any], mask: np.ndarray, seeds: np.ndarray) -> dict[str, Any]:
        options = asked.get("options") if mask.all() else {**(asked.get("options") or {}), "reset_mask": mask}
        return {"seed": self._seeds(mask, seeds), "options": options}

    def _seeds(self, mask: np.ndarray, seeds: np.ndarray) -> Any:
        return seeds.tolist()


class _SubEnvironments(_WithMask):
    """Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv`."""

    def __init__(self, recipe: Recipe, layers: list[Any], seeds: Sequence[int]) -> None:
        super().__init__(recipe, layers, seeds)
        if isinstance(self.env, SyncVectorEnv):
            self.env.envs = [_SubEnvironment(env) for env in self.env.envs]
        for learning in self.env.call("conform", recipe.rewards != "wrapped"):
            _refuse_learning(learning)
        self._idle = np.zeros(self.env.num_envs, bool)

    def limit(self) -> int | None:
        limits = self.env.call("limit")
        return None if None in limits else max(limits)

    def step_seconds(self) -> float | None:
        lengths = set(self.env.call("stated_length"))
        return lengths.pop() if len(lengths) == 1 else None

    def rest(self, idle: np.ndarray) -> None:
        if not np.array_equal(idle, self._idle):
            self.env.set_attr("is_idle", idle.tolist())
            self._idle = idle


class _Atari(_WithMask):
    packages = ("ale-py",)

    def _seeds(self, mask: np.ndarray, seeds: np.ndarray) -> Any:
        return seeds[mask] % 2**31


class _Pool(Core):
    """EnvPool under wrappers. It takes seeds only when it is made, so a new one takes its place."""

    packages = ("envpool",)

    def __init__(self, recipe: Recipe, layers: list[Any], seeds: Sequence[int]) -> None:
        from feint.simulators.backends.envpool import pool_like

        make = pool_like(recipe, layers[-1])
        self.env = layers[-2].env = layers[-1] = make(np.resize(seeds, len(layers[-1])).tolist())

    def limit(self) -> int | None:
        return self.env.config["max_episode_steps"]

    def arguments(self, asked: dict[str, Any], mask: np.ndarray, seeds: np.ndarray) -> dict[str, Any]:
        return {}


class _SubEnvironment(gymnasium.Wrapper):
    """It plays as a user's single environment does, and stands still while its place is idle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.is_idle = False
        self._last: Tree = None

    def conform(self, own_rewards: bool) -> list[str]:
        """Returns the names of its normalisers that would go on learning."""
        *wrappers, task = layers_of(self.env)
        is_stock = all(type(wrapper) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) for wrapper in wrappers)
        if not is_stock or not type(task).__module__.startswith("gymnasium."):
            paying = OwnRewards(self.env, Meter.on(task)) if own_rewards and wrappers else self.env
            self.env = Conformed(paying, PrivateGenerators(0))
        return [type(layer).__name__ for layer in layers_of(self.env) if is_learning(layer)]

    def limit(self) -> int | None:
        return min((layer._max_episode_steps for layer in layers_of(self) if type(layer) is TimeLimit), default=None)

    def stated_length(self) -> float | None:
        return stated_seconds(*layers_of(self.env))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        if self.is_idle and seed is None:
            return self._last, {}
        self._last, info = self.env.reset(seed=seed, options=options or None)
        return self._last, info

    def step(self, action: Any) -> tuple[Tree, Any, bool, bool, dict]:
        if self.is_idle:
            return self._last, 0.0, False, False, {}
        return self.env.step(action)


def made_with_core(recipe: Recipe, seeds: Sequence[int]) -> tuple[list[Any], Core]:
    """The layers of what the user's function makes, outermost first, with its normalisers frozen."""
    with _amended(AtariVectorEnv, partial(_for_atari, recipe)), _amended(AsyncVectorEnv, _for_processes):
        layers = list(layers_of(made_by(recipe, len(seeds), int(seeds[0]))))
    _refuse_learning([type(layer).__name__ for layer in layers if not freeze(layer) and is_learning(layer)])
    if isinstance(layers[-1], SyncVectorEnv | AsyncVectorEnv):
        return layers, _SubEnvironments(recipe, layers, seeds)
    kind = _Atari if isinstance(layers[-1], AtariVectorEnv) else _Pool if is_envpool(layers[-1]) else Core
    return layers, kind(recipe, layers, seeds)


def _refuse_learning(names: list[str]) -> None:
    if names:
        raise unfrozen(f"its {names[0]} starts with no statistics and learns them as it plays")


def _for_atari(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """In its other mode of reset, the info of a last step is that of the next episode."""
    whole_games = {} if recipe.rewards == "wrapped" else {"reward_clipping": False, "episodic_life": False}
    threads = given.get("num_threads") or min(given["num_envs"], torch.get_num_threads())
    return {"num_threads": threads, "batch_size": 0, "autoreset_mode": AutoresetMode.NEXT_STEP, **whole_games}


def _for_processes(given: dict[str, Any]) -> dict[str, Any]:
    """Without shared memory, a worker that is reset after its last step resets itself once more."""
    return {"env_fns": [partial(_sub_environment, make) for make in given["env_fns"]], "shared_memory": True}


def _sub_environment(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return _SubEnvironment(make())


@contextmanager
def _amended(kind: Any, amend: Callable[[dict[str, Any]], dict[str, Any]]) -> Iterator[None]:
    """Changes the arguments of each instance that is made meanwhile. They can be neither read nor set afterwards."""
    original = kind.__init__

    def initialise(*arguments: Any, **keywords: Any) -> None:
        given = inspect.signature(original).bind(*arguments, **keywords).arguments
        original(**given | amend(given))

    with replaced(kind, "__init__", initialise):
        yield


@contextmanager
def replaced(holder: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)
