"""One vector environment as a bank of places, whichever way it resets its rows."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import on_host, row_index, take_rows
from feint.base.errors import InputError
from feint.base.seeds import MAX_SEED, Split
from feint.base.trees import Tree, leaves, tree_map
from feint.simulators.backends.observations import Observations
from feint.simulators.backends.row_arrays import RowArrays
from feint.simulators.backends.slots import Bank, JoinedInfos
from feint.simulators.backends.vector_cores import made_with_core, replaced
from feint.simulators.custom import PrivateGenerators, shaped_like
from feint.simulators.infos import ByKey, ByRow, Infos
from feint.simulators.masks import first_legal
from feint.simulators.protocol import Fetch, Outcome
from feint.simulators.recipe import Recipe
from feint.simulators.rewards import BatchMeter
from feint.simulators.spaces import space_tree

FINAL_OBSERVATION = ("final_obs", "final_observation")
_LIBRARIES = ("gymnasium", "ale_py")


@dataclass(frozen=True)
class Behaviour:
    """What a trial has learned of a vector environment. The defaults are safe for any."""

    mode: AutoresetMode | None = None
    """None if it is not known, or is not the one that it states."""
    seeds_each_row: bool = False
    reusable: bool = False
    """Whether a reset makes it as good as new."""
    arrays: RowArrays | None = None
    """All that a reset changes, beside the state of a core that `resets_rows`. None if it changes more."""


class VectorBank(Bank):
    """It resets chosen places where that is safe. Otherwise episodes begin where it has just reset a place itself."""

    def __init__(self, recipe: Recipe, behaviour: Behaviour, seeds: Sequence[int]) -> None:
        self.behaviour = behaviour
        generators = PrivateGenerators(0)
        with on_host(), generators:
            self.layers, self.core = made_with_core(recipe, seeds)
        self._env = env = self.layers[0]
        self.size = self.core.env.num_envs
        self._asked = len(seeds)
        is_wrapped = env is not self.core.env
        is_stock = not is_wrapped and type(env).__module__.partition(".")[0] in _LIBRARIES
        self._generators = None if is_stock else generators
        self.meter = BatchMeter.on(self.core.env) if is_wrapped else None
        self._pays_own = recipe.rewards != "wrapped"
        self._given_space = _of_one_row(env, "observation_space")
        self.observations = Observations(recipe, self._given_space)
        self.actions = _of_one_row(env, "action_space")
        self._idle_actions = np.repeat(_neutral(self.actions)[None], self.size, 0)
        self._has_mask = False
        self._observed: Any = None
        """Its last observations, as it gave them."""
        self._before: Tree = None
        """What each place showed last, if it `_hides_last`."""
        self.info: dict[str, Any] = {}
        self.has_final = False
        """Whether the info of its last step had an episode's last observation."""
        self.steps_in_reset = False
        self._over = np.zeros(self.size, bool)
        self._fresh = np.zeros(self.size, bool)
        """The places that it has reset itself, and that have not played a step since."""
        self._running = 0

    def vacant(self, idle: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        behaviour = self.behaviour
        self._running = self.size - len(idle)
        if not self._running:
            is_as_asked = len(seeds) == self._asked or self.size != self._asked
            return idle if behaviour.reusable and is_as_asked else idle[:0]
        if self._resets_places:
            return idle
        # Only a fitting episode may do without its own seed.
        return idle[:0] if behaviour.seeds_each_row and min(seeds) < Split.FIT else idle[self._fresh[idle]]

    def begin(self, places: np.ndarray, seeds: Sequence[int]) -> Tree:
        if not self._running:
            self._draws = np.random.default_rng(seeds[0])
            self._reset(np.arange(self.size), np.resize(seeds, self.size))
        elif self._resets_places:
            self._reset(places, np.asarray(seeds))
        first = self.observations.rows(self._observed, places)
        if self._hides_last:
            self._remember(places, first)
        return first

    def step(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Outcome:
        idle = np.ones(self.size, bool)
        idle[places] = False
        if self.behaviour.mode is AutoresetMode.DISABLED and (stale := np.flatnonzero(idle & self._over)).size:
            self._reset(stale, Split.FIT + self._draws.integers(MAX_SEED, size=len(stale)))
        self.core.rest(idle)
        played = self._played(places, actions, fetch)
        heartbeat.beat()
        with on_host(), self._generators or nullcontext():
            self._observed, reward, terminated, truncated, info = self._env.step(played)
        if self.meter and (earned := self.meter.collect()) is not None and self._pays_own:
            reward = earned
        info = _by_key(info, self.size)
        final = next((info[key] for key in FINAL_OBSERVATION if key in info), None)
        self.has_final = final is not None
        info = {key: value for key, value in info.items() if key not in FINAL_OBSERVATION}
        reward, terminated, truncated, self.info = _on_host((reward, terminated, truncated, info), fetch)
        reward = np.reshape(reward, self.size)[places].astype(float)
        terminated, truncated = (np.asarray(flags, bool).reshape(self.size) for flags in (terminated, truncated))
        self._note_endings(terminated | truncated)
        if self._has_mask:
            self._note_legal_actions(np.arange(self.size))
        ended = np.flatnonzero(self._over[places])
        infos = self._infos(places, ended)
        observation = self._own_observations(places, ended, final)
        return Outcome(observation, reward, terminated[places], truncated[places], infos.won(), infos)

    def close(self) -> None:
        with on_host(), self._generators or nullcontext():
            self._env.close()

    @property
    def _resets_places(self) -> bool:
        return self.behaviour.arrays is not None or self.behaviour.mode is AutoresetMode.DISABLED

    @property
    def _hides_last(self) -> bool:
        """Whether it may show the next episode's first observation in place of an episode's last."""
        return self.behaviour.mode in (None, AutoresetMode.SAME_STEP)

    def _reset(self, places: np.ndarray, seeds: np.ndarray) -> None:
        """Many wrappers and cores reset every row whatever the mask, so the others' arrays are put back afterwards."""
        mask = np.zeros(self.size, bool)
        mask[places] = True
        by_place = np.zeros(self.size, int)
        by_place[places] = seeds
        others = np.flatnonzero(~mask)
        arrays = self.behaviour.arrays if len(others) else None
        options = {"options": {"reset_mask": mask.copy()}} if len(others) and not arrays else {}
        own_reset = self.core.env.reset

        def reset(**asked: Any) -> Any:
            return own_reset(**self.core.arguments(asked, mask, by_place))

        if self._generators:
            self._generators.seed(int(seeds[0]))
        heartbeat.beat()
        with on_host(), self._generators or nullcontext(), replaced(self.core.env, "reset", reset):
            saved = arrays.read(self.layers, others) if arrays else {}
            given = self._env.reset(seed=int(seeds[0]), **options)
            if not isinstance(given, tuple) or len(given) != 2:
                raise InputError("`reset` must return the observations and an info dict, as Gymnasium's does")
            if arrays:
                arrays.write(self.layers, others, saved)
        self._observed, self.info = given[0], _by_key(given[1], self.size)
        if self.meter:
            self.steps_in_reset = self.meter.collect() is not None
        self._over[places] = False
        self._fresh[places] = False
        self._note_legal_actions(places)

    def _played(self, places: np.ndarray, actions: Tensor, fetch: Fetch) -> Any:
        """For all places. One that gives tensors is given tensors."""
        played = self._idle_actions.copy()
        example = next(iter(leaves(self._observed).values()))
        if isinstance(example, Tensor) and not example.is_cpu:
            everywhere = torch.from_numpy(played).to(example.device, non_blocking=True)
            return everywhere.index_copy(0, row_index(places).to(example.device), actions.detach().to(everywhere))
        played[places] = fetch(actions).numpy(force=True)
        return torch.from_numpy(played) if isinstance(example, Tensor) else played

    def _note_legal_actions(self, places: np.ndarray) -> None:
        legal = first_legal(self.actions, {"observation": self._observed, "info": self.info})
        self._has_mask = legal is not None
        if legal is not None:
            self._idle_actions[places] = legal[places]

    def _note_endings(self, over: np.ndarray) -> None:
        if self.behaviour.mode is AutoresetMode.NEXT_STEP:
            self._fresh = self._over & ~over
        elif self.behaviour.mode is AutoresetMode.SAME_STEP:
            self._fresh = over.copy()
        self._over = over

    def _infos(self, places: np.ndarray, ended: np.ndarray) -> Infos:
        """Where an episode has ended and there is a `final_info`, the rest is of the next episode."""
        columns = {key: value for key, value in self.info.items() if key != "final_info" and key != "_final_info"}
        final = self.info.get("final_info")
        if final is None or not len(ended):
            return ByKey(columns, self.size, places)
        going = np.flatnonzero(~self._over[places])
        if isinstance(final, Mapping):
            # `RecordEpisodeStatistics` reports beside it.
            statistics: dict[str, Any] = {key: columns[key] for key in ("episode", "_episode") if key in columns}
            last: Infos = ByKey({**statistics, **final}, self.size, places[ended])
        else:
            last = ByRow([final[place] or {} for place in places[ended]])
        return JoinedInfos([ByKey(columns, self.size, places[going]), last], [going, ended])

    def _own_observations(self, places: np.ndarray, ended: np.ndarray, final: Any) -> Tree:
        """If an episode's last observation is lost, the one before stands for it."""
        shown = observation = self.observations.rows(self._observed, places)
        if len(ended) and (final is not None or self._hides_last):
            if final is None:
                last = take_rows(self._before, places[ended])
            elif isinstance(final, list) or getattr(final, "dtype", None) == np.object_:
                tree = space_tree(self._given_space)
                each = (shaped_like(tree, final[place]) for place in places[ended])
                last = self.observations.rows(tree_map(lambda _, *rows: np.stack(rows), tree, *each))
            else:
                last = self.observations.rows(final, places[ended])
            observation = tree_map(lambda rows, new: rows.index_copy(0, row_index(ended), new), shown, last)
        if self._hides_last:
            self._remember(places, shown)
        return observation

    def _remember(self, places: np.ndarray, observation: Tree) -> None:
        if self._before is None:
            self._before = tree_map(lambda rows: rows.new_zeros(self.size, *rows.shape[1:]), observation)
        tree_map(lambda kept, rows: kept.index_copy_(0, row_index(places), rows), self._before, observation)


def _of_one_row(env: Any, name: str) -> spaces.Space:
    """A wrapper that was written for one environment has only EnvPool's spaces, which are those of one row."""
    return getattr(env, f"single_{name}" if hasattr(env, f"single_{name}") else name)


def _neutral(actions: spaces.Space) -> np.ndarray:
    if isinstance(actions, spaces.Box):
        return np.zeros(actions.shape, actions.dtype).clip(actions.low, actions.high)
    if not isinstance(actions, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(f"its actions are a {type(actions).__name__}; flatten them into a Box or a MultiDiscrete")
    return np.full(actions.shape or (), getattr(actions, "start", 0), actions.dtype)


def _by_key(info: Any, size: int) -> dict[str, Any]:
    """`DictInfoToList` gives a dict for each row."""
    if isinstance(info, Mapping):
        return dict(info)
    gatherer: VectorEnv = VectorEnv()
    gatherer.num_envs = size
    columns: dict[str, Any] = {}
    for place, entries in enumerate(info):
        columns = gatherer._add_info(columns, entries, place)
    return columns


def _on_host(reported: Tree, fetch: Fetch) -> Tree:
    """With NumPy's arrays for tensors. They are copies, since an environment may write to its own again."""
    tensors: list[Tensor] = []
    tree_map(lambda leaf: tensors.append(leaf) if isinstance(leaf, Tensor) else None, reported)
    fetched = iter(fetch(tuple(tensors)))

    def copied(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return next(fetched).numpy(force=True).copy()
        return np.array(leaf) if hasattr(leaf, "__array__") else leaf

    return tree_map(copied, reported)
