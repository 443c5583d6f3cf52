"""EnvPool, by `envpool/TASK` or from a user's function. It steps only the rows that it is asked to."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base import heartbeat
from feint.base.errors import InputError, brief, needs_extra, unknown
from feint.base.seeds import Split
from feint.base.trees import Tree
from feint.simulators.backends.observations import Observations
from feint.simulators.backends.slots import Bank, Slots
from feint.simulators.infos import ByKey
from feint.simulators.protocol import Batched, Fetch, Outcome
from feint.simulators.recipe import AtariRecipe, Recipe, in_ale

with needs_extra("envpool"):
    import envpool

_SET_BY_FEINT = ("num_envs", "batch_size", "seed", "env_seed")
_WHOLE_GAMES = {"episodic_life": False, "reward_clip": False}
_NO_LIMIT = 2**31 - 1
_SET_BY_ATARI = {
    "frame_skip": "frame_skip",
    "noop_max": "noop_max",
    "stack_num": "stack",
    "repeat_action_probability": "sticky_probability",
    "use_fire_reset": "fire_on_reset",
    "img_height": "resize",
    "img_width": "resize",
    "gray_scale": "grayscale",
    "full_action_space": "action_set",
}


def by_id(recipe: Recipe) -> Batched:
    task = recipe.id.removeprefix("envpool/")
    if task not in envpool.list_all_envs():
        raise unknown("task of EnvPool", task, envpool.list_all_envs())
    options = envpool.make_spec(task).config._fields
    for key in recipe.kwargs:
        if key in _SET_BY_FEINT:
            raise InputError(f"feint chooses EnvPool's `{key}`; leave it out of `kwargs`, and set `batch` or `seed`")
        if recipe.atari and key in _SET_BY_ATARI:
            raise InputError(f"kwargs.{key} would clash with the preprocessing; set atari.{_SET_BY_ATARI[key]} instead")
        if key not in options and not key.startswith(("render_", "from_pixels")):
            raise unknown(f"argument of {recipe.id}", key, options)
    arguments = recipe.kwargs | (_preprocessing(recipe, recipe.atari) if recipe.atari else {})
    try:
        made = envpool.make_gymnasium(task, **arguments)
    except Exception as error:
        raise InputError(f"cannot make the environment {recipe.id!r}: {brief(error)}") from error
    backend = by_function(recipe, made)
    meanings = recipe.atari.action_meanings if recipe.atari else None
    if meanings and backend.actions != spaces.Discrete(len(meanings)):
        raise InputError(f"atari.action_meanings are not those of {recipe.id}, whose actions are {backend.actions}")
    return backend


def by_function(recipe: Recipe, made: Any, keeps_for_fitting: bool = False) -> Batched:
    """Only the settings of what was made count, so the function may choose any size and seed."""
    if not isinstance(made, gymnasium.Env):
        raise InputError("this is EnvPool's interface for dm_env; make it with `envpool.make_gymnasium`")
    pool: Any = made
    make = pool_like(recipe, pool)
    observation_space, action_space = _spaces(pool)
    observations = Observations(recipe, _unbounded(observation_space))
    limit = pool.config["max_episode_steps"]
    pool.close()
    return Batched(
        open=lambda: Slots(lambda seeds: PoolBank(make(seeds), observations, keeps_for_fitting)),
        observations=observations.space,
        actions=_as_in_gymnasium(action_space),
        limit=None if limit == _NO_LIMIT else limit,
        packages=("envpool",),
        seeds_each_row=True,
        why_not_copied="EnvPool has no way to save an episode",
    )


def pool_like(recipe: Recipe, pool: Any) -> Callable[[Sequence[int]], Any]:
    """Makes pools with the settings of this one, and a row for each seed. Atari games are whole and unclipped."""
    kind, spec_kind, config = type(pool), type(pool.spec), pool.config
    if config["max_num_players"] > 1:
        raise InputError("it is a game of several players, and feint plays only EnvPool's tasks for one")
    if recipe.rewards != "wrapped":
        config |= {key: value for key, value in _WHOLE_GAMES.items() if key in config}

    def make(seeds: Sequence[int]) -> Any:
        heartbeat.beat()
        own = {
            "num_envs": len(seeds),
            "batch_size": len(seeds),
            "num_threads": config["num_threads"] or min(len(seeds), torch.get_num_threads()),
            "seed": 0,
            "env_seed": (np.asarray(seeds) % 2**31).tolist(),
        }
        made = kind(spec_kind(spec_kind.gen_config(**config | own)))
        _spaces(made)
        return made

    return make


def _spaces(pool: Any) -> tuple[gymnasium.Space, gymnasium.Space]:
    """A pool builds them at their first use, and Gymnasium then warns of the dtype of their bounds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*precision lowered")
        return pool.observation_space, pool.action_space


class PoolBank(Bank):
    """A pool takes its seeds only when it is made, which can last as long as hundreds of steps.

    So a fitting episode that joins a running batch takes an idle place, and starts from that place's next draws.
    With `keeps_for_fitting` it does so also when no row is running.
    """

    def __init__(self, pool: Any, observations: Observations, keeps_for_fitting: bool) -> None:
        self.size = len(pool)
        self._pool = pool
        self._observations = observations
        self._keeps_for_fitting = keeps_for_fitting

    def vacant(self, idle: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        goes_on = len(idle) < self.size or self._keeps_for_fitting
        return idle if goes_on and min(seeds) >= Split.FIT else idle[:0]

    def begin(self, places: np.ndarray, seeds: Sequence[int]) -> Tree:
        return self._observations.rows(self._pool.reset(places.astype(np.int32))[0])

    def step(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Outcome:
        played = fetch(actions).numpy(force=True)
        heartbeat.beat()
        observed, reward, terminated, truncated, info = self._pool.step(played, places)
        del info["env_id"], info["players"]
        infos = ByKey(info, len(places), np.arange(len(places)))
        return Outcome(
            self._observations.rows(observed), reward.astype(float), terminated, truncated, infos.won(), infos
        )

    def close(self) -> None:
        # Its threads end only when it is dropped.
        self._pool = None


def _unbounded(space: gymnasium.Space) -> gymnasium.Space:
    """EnvPool writes an open range as from the smallest *positive* float to the largest."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _unbounded(part)) for key, part in space.items()])
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f":
        return space
    floats = np.finfo(space.low.dtype)
    low = np.where((space.low == floats.tiny) | (space.low == floats.min), -np.inf, space.low)
    high = np.where(space.high == floats.max, np.inf, space.high)
    return spaces.Box(low, high, dtype=space.low.dtype.type)


def _as_in_gymnasium(actions: gymnasium.Space) -> gymnasium.Space:
    if isinstance(actions, spaces.Box) and actions.dtype == np.float64:
        return spaces.Box(actions.low.astype(np.float32), actions.high.astype(np.float32))
    return actions


def _preprocessing(recipe: Recipe, atari: AtariRecipe) -> dict[str, Any]:
    """EnvPool's options for it. Its FIRE at a reset is one frame long, and takes the place of a no-op."""
    possible = {
        "max_pool": atari.max_pool == 2 or atari.frame_skip == 1,
        "noop_max": atari.noop_max > 0 or bool(atari.fire_on_reset),
        "fire_on_reset": atari.fire_on_reset in ((), (1,), (1, 2)),
        "fire_on_life_loss": not atari.fire_on_life_loss,
        "grayscale": atari.grayscale,
        "padding": atari.padding == "reset",
        "pipeline": atari.pipeline != "rllib",
    }
    if refused := [f"atari.{key}: {getattr(atari, key)}" for key, holds in possible.items() if not holds]:
        raise InputError(f"EnvPool cannot prepare frames with {', '.join(refused)}; play {in_ale(recipe.id)}")
    return {
        "frame_skip": atari.frame_skip,
        "noop_max": max(atari.noop_max, 1),
        "stack_num": atari.stack,
        "repeat_action_probability": atari.sticky_probability,
        "use_fire_reset": bool(atari.fire_on_reset),
        "img_height": atari.resize[0],
        "img_width": atari.resize[1],
        "full_action_space": atari.action_set == "full",
    }
