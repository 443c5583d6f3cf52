"""rsl_rl's `VecEnv`, as Isaac Lab and mjlab offer it. It resets a row in the step that ends it, and takes no seed."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import distributions
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import on_host, row_index, to_device
from feint.base.errors import InputError, brief
from feint.base.trees import Tree, tree_map
from feint.simulators.backends import made_by
from feint.simulators.backends.groups import groups_of
from feint.simulators.backends.managers import frozen_curriculum, resets_chosen_rows, restore_reward_terms, task_of
from feint.simulators.backends.slots import Bank, Slots
from feint.simulators.backends.spare import keep_spare, spare_or_made
from feint.simulators.backends.stated import stated_seconds
from feint.simulators.custom import PrivateGenerators
from feint.simulators.gym import parameters_of
from feint.simulators.infos import ByKey
from feint.simulators.protocol import Batched, Fetch, Outcome
from feint.simulators.recipe import Recipe

_NO_EPISODES_OWN = ("log", "episode", "images", "observations", "final_obs")
"""Keys of `extras` that are about the whole batch, or hold observations."""
_PACKAGES = {"mjlab": ("mjlab", "mujoco-warp", "warp-lang"), "isaaclab_rl": ("isaaclab", "isaacsim")}
_VECTORS = "obs"
"""rsl_rl's exports give this name to the joined vectors, where there are images too."""
_playing: weakref.WeakKeyDictionary[Bank, Any] = weakref.WeakKeyDictionary()
"""The simulator of each open bank. A fingerprint describes all that a bank holds, and a simulator holds a compiler's
caches and whatever it played last. So a bank holds only its classes and its config."""


def by_function(recipe: Recipe, made: Any) -> Batched:
    source = _Source(recipe, made)
    source.give_back(made)
    with torch.inference_mode():
        offered = _groups(made.get_observations())
    groups = groups_of(recipe, list(offered.keys()))
    for name in groups:
        if not isinstance(offered[name], Tensor):
            raise InputError(f"its group {name} is no tensor; let the simulator concatenate the terms of that group")
    first = tree_map(_space_of, _joined(offered, groups))
    reach = getattr(made, "clip_actions", None)
    reach = reach if isinstance(reach, int | float) and reach else np.inf
    limit = torch.as_tensor(made.max_episode_length).max().item()
    libraries = {kind.__module__.partition(".")[0] for kind in type(made).__mro__}
    packages = [name for library in sorted(libraries) for name in _PACKAGES.get(library, ())]
    return Batched(
        open=lambda: Slots(lambda seeds: RslRlBank(source, groups, seeds)),
        observations=spaces.Dict(first) if isinstance(first, dict) else first,
        actions=spaces.Box(-reach, reach, (made.num_actions,)),
        limit=int(limit) if np.isfinite(limit) else None,
        packages=tuple(name for name in packages if any(distributions(name=name))),
        seeds_each_row=False,
        why_not_copied="rsl_rl's VecEnv has no way to save an episode",
        size=source.size,
        one_at_a_time=True,
        step_seconds=stated_seconds(made, getattr(made, "unwrapped", None)),
    )


class _Source:
    """Gets simulators from the user's function, and makes no more of them than it must."""

    def __init__(self, recipe: Recipe, made: Any) -> None:
        self._recipe = recipe
        parameters = parameters_of(recipe)
        is_fixed = "num_envs" not in parameters or "num_envs" in recipe.kwargs or made.num_envs != 1
        self.size: int | None = made.num_envs if is_fixed else None
        """Unless the function follows `num_envs`."""
        is_seeded_when_made = {"num_envs", "seed"} <= parameters
        self._reuses = hasattr(made, "reset") and (_has_seed(made) or (is_fixed and not is_seeded_when_made))
        self._last = weakref.ref(made)

    def take(self, rows: int, seed: int) -> tuple[Any, bool]:
        """A simulator, and whether it has been seen before."""

        def suits(spare: Any) -> bool:
            return self._reuses and spare.num_envs == (self.size or rows)

        def make() -> Any:
            heartbeat.beat()
            if not self._reuses:
                return made_by(self._recipe, rows, seed)
            # What it draws when it is made, such as masses, must not depend on which batch came first.
            with PrivateGenerators(0):
                return made_by(self._recipe, rows, 0)

        try:
            env = spare_or_made(self._recipe, make, suits)
        except Exception as error:
            if not _playing:
                raise
            raise self._only_one(rows, brief(error)) from error
        if any(env is other for other in _playing.values()):
            raise self._only_one(rows, "its function returns the one that is playing")
        if env.num_envs != (self.size or rows):
            raise InputError(
                f"{self._recipe.name} was asked for {rows} rows and gave {env.num_envs}; let it follow `num_envs`, "
                "or take that argument away and give the simulator a size of its own"
            )
        is_used = env is self._last()
        self._last = weakref.ref(env)
        return env, is_used

    def give_back(self, env: Any) -> None:
        keep_spare(self._recipe, env, may_be_shared=self.size is not None)

    def _only_one(self, rows: int, cause: str) -> InputError:
        remedy = "give it more rows" if self.size else "take `num_envs` away, and give it a size of its own"
        return InputError(
            f"feint has run out of rows in {self._recipe.name}, by {rows}, and cannot have a second simulator "
            f"({cause}); {remedy}, and leave out a `max_steps` that is below its own limit"
        )


class RslRlBank(Bank):
    """Its episodes follow the first seed and the size. Idle places are given actions of zero."""

    def __init__(self, source: _Source, groups: Sequence[str], seeds: Sequence[int]) -> None:
        self._source = source
        self._groups = groups
        seed = int(seeds[0])
        self._generators = PrivateGenerators(seed)
        with on_host(), self._generators:
            env, is_used = source.take(len(seeds), seed)
        _playing[self] = env
        self._description = type(env), type(task_of(env)), getattr(env, "cfg", None)
        self.size = env.num_envs
        self._fresh = np.ones(self.size, bool)
        """The places whose episodes have not played a step."""
        try:
            with self._as_in_rsl_rl():
                self._restart(seed, is_used)
                self._seen = _joined(_groups(self._env.get_observations()), groups)
        except BaseException:
            self.close()
            raise

    @property
    def _env(self) -> Any:
        return _playing[self]

    @contextmanager
    def _as_in_rsl_rl(self) -> Iterator[None]:
        """A simulator that has played under inference mode holds tensors that can be changed only there."""
        with on_host(), self._generators, torch.inference_mode(), frozen_curriculum(self._env):
            yield

    def _restart(self, seed: int, is_used: bool) -> None:
        env = self._env
        restore_reward_terms(env)
        if _has_seed(env):
            env.seed(seed)
        if hasattr(env, "reset"):
            env.reset()
        elif is_used:
            # The protocol's only way to a reset is to let every row run out of time.
            env.episode_length_buf[:] = torch.as_tensor(env.max_episode_length).long()
            if not env.step(torch.zeros(self.size, env.num_actions, device=env.device))[-2].all():
                raise InputError("the function returns the same simulator each time, so give that a method `reset`")

    def vacant(self, idle: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        if len(idle) == self.size:
            return idle[:0]
        fresh = self._fresh[idle]
        return np.append(idle[fresh], idle[~fresh]) if resets_chosen_rows(self._env) else idle[fresh]

    def begin(self, places: np.ndarray, seeds: Sequence[int]) -> Tree:
        env, index = self._env, self._index(places)
        if not self._fresh[places].all():
            stale = self._index(places[~self._fresh[places]])
            with self._as_in_rsl_rl():
                task_of(env).reset(env_ids=stale)
                now = _joined(_groups(env.get_observations()), self._groups)
                self._seen = tree_map(lambda old, new: old.index_copy(0, stale, new[stale]), self._seen, now)
        with torch.inference_mode():
            # Training spreads out the time-outs by setting these at random, and so do some tasks' resets.
            env.episode_length_buf.index_fill_(0, index, 0)
        return _rows(self._seen, index)

    def step(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Outcome:
        env, index = self._env, self._index(places)
        if index.is_cpu and not actions.is_cpu:
            actions = fetch(actions)
        played = torch.zeros(self.size, env.num_actions, device=env.device)
        played.index_copy_(0, index, actions.detach().to(played))
        heartbeat.beat()
        with self._as_in_rsl_rl():
            at_limit = env.episode_length_buf + 1 >= env.max_episode_length
            observed, *_, rewards, dones, extras = env.step(played)
            dones = dones.reshape(self.size).bool()
            failed = dones & ~extras.get("time_outs", at_limit).reshape(self.size).bool()
            # Isaac Lab and mjlab also know of a failure in an episode's last step.
            failed = getattr(task_of(env), "reset_terminated", failed).bool()
            final = extras.get("final_obs")
            last = self._seen if final is None else _joined(_groups(final), self._groups)
            self._seen = _joined(_groups((observed, extras)), self._groups)
            shown = tree_map(lambda old, new: old.where(dones.view(-1, *[1] * (new.ndim - 1)), new), last, self._seen)
        reported = fetch((rewards.reshape(self.size), dones, failed, _columns(extras, self.size)))
        reward, self._fresh, terminated, columns = tree_map(lambda x: x.numpy(force=True).copy(), reported)
        infos = ByKey(columns, self.size, places)
        ends = terminated[places], (self._fresh & ~terminated)[places]
        return Outcome(_rows(shown, index), reward[places].astype(float), *ends, infos.won(), infos)

    def close(self) -> None:
        self._source.give_back(_playing.pop(self))

    def _index(self, places: np.ndarray) -> Tensor:
        if torch.device(self._env.device).type == "cpu":
            return torch.tensor(places, device="cpu")
        return row_index(places).to(self._env.device)


def _has_seed(env: Any) -> bool:
    return callable(getattr(env, "seed", None))


def _groups(observed: Any) -> Mapping[str, Tensor]:
    """Before version 3 the policy's came as a tensor, and the others among the extras."""
    observed, extras = observed if isinstance(observed, tuple) else (observed, {})
    return {**extras.get("observations", {}), "policy": observed} if isinstance(observed, Tensor) else observed


def _joined(offered: Mapping[str, Tensor], groups: Sequence[str]) -> Tree:
    """Copies, with all vectors end to end."""
    parts = {name: offered[name] for name in groups}
    vectors = [part.float() for part in parts.values() if part.ndim == 2]
    joined = {_VECTORS: torch.cat(vectors, -1)} if vectors else {}
    joined |= {name: part.clone() for name, part in parts.items() if part.ndim != 2}
    return dict(sorted(joined.items())) if len(joined) > 1 else next(iter(joined.values()))


def _space_of(rows: Tensor) -> spaces.Box:
    if rows.dtype == torch.uint8:
        return spaces.Box(0, 255, rows.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, rows.shape[1:])


def _rows(observations: Tree, index: Tensor) -> Tree:
    return tree_map(lambda part: to_device(part.index_select(0, index).float()), observations)


def _columns(extras: Mapping[str, Any], size: int) -> dict[str, Any]:
    """The entries that have one number for each place."""
    columns: dict[str, Any] = {}
    for key, value in extras.items():
        if key in _NO_EPISODES_OWN:
            continue
        if isinstance(value, Mapping):
            columns[key] = _columns(value, size)
        elif isinstance(value, Tensor) and value.shape in ((size,), (size, 1)):
            columns[key] = value.reshape(size)
    return columns
