"""Simulators that are pure JAX functions. A row's state is a value, so a copy of a row is a copy of its numbers."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.experimental.compilation_cache import compilation_cache
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import Rows, on_gpu, repeats, take_rows, to_device, to_host
from feint.base.errors import InputError
from feint.base.trees import Tree, tree_map
from feint.simulators.backends.packing import Packing, is_key
from feint.simulators.infos import ByKey
from feint.simulators.physics.edits import Edit, Quantity, Reading
from feint.simulators.protocol import CANNOT_BE_PUSHED, FIXED_PHYSICS, Batched, Fetch, Outcome, Push, Simulator
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import space_tree

_GPU_WIDTHS = (256, 1024, 4096)
"""A GPU takes about as long for a few rows as for hundreds."""
_STEPS, _COPIES = 2**31, 2**31 + 1
"""Folded into a seed's key. A small number would give one of the keys that the task's own reset splits off."""
_LARGE_SEED = 2**31 - 1

# Handing a step to another thread costs more than many a step, and its result is needed at once.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Step(NamedTuple):
    """Of one row."""

    state: Any
    observation: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: Mapping[str, Any]


class PushedField(NamedTuple):
    """What a push adds to a leaf of a row's state. That is computed on the host, so nothing is compiled for it."""

    axes: tuple[int, ...]
    pose: str
    name: str
    """These two are paths of leaves."""
    addition: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From the pose and the amount."""
    for_one_step: bool = False


class Models(ABC):
    """The physics of one row, as a vector of numbers."""

    @abstractmethod
    def read(self, quantity: Quantity) -> Reading: ...

    @abstractmethod
    def numbers(self, edits: Sequence[Edit]) -> np.ndarray: ...

    @abstractmethod
    def using(self, numbers: jax.Array) -> AbstractContextManager[None]:
        """Within it, the task's `reset` and `step` are traced with these."""


class Task(ABC):
    """One episode of a library's simulator, as two pure functions. It never resets by itself."""

    observations: gymnasium.Space
    actions: gymnasium.Space
    limit: int | None
    packages: tuple[str, ...]
    widths: tuple[int, ...]
    """The numbers of rows for which it is compiled on a CPU, in rising order."""
    reset_widths: tuple[int, ...]
    """The same for its reset, which is rare, and may be as slow to compile as its step."""
    step_seconds: float | None = None

    @abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and the observation."""

    @abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step: ...

    def pushed_field(self, push: Push, leaves: Container[str]) -> PushedField:
        raise InputError(CANNOT_BE_PUSHED)

    @property
    def models(self) -> Models:
        raise InputError(FIXED_PHYSICS)


def batched(task: Task) -> Batched:
    if jax.config.jax_compilation_cache_dir is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        compilation_cache.set_cache_dir(str(caches / "feint" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # Making the task has compiled something, and JAX looks for its cache only at the first compilation.
        compilation_cache.reset_cache()
    program = Program(task)
    return Batched(
        open=partial(Functional, program),
        observations=task.observations,
        actions=task.actions,
        limit=task.limit,
        packages=(*task.packages, "jax", "jaxlib"),
        seeds_each_row=True,
        step_seconds=task.step_seconds,
        push_axes=lambda push: program.pushed_field(push).axes,
        read=cache(lambda quantity: task.models.read(quantity)),
    )


def registered(make: Callable[[str, Recipe], Task]) -> Callable[[Recipe], Batched]:
    """A back end's `by_id`, from a function of the name after the slash. A process compiles each task once."""

    @cache
    def made(written: str) -> Batched:
        recipe = Recipe(**json.loads(written))
        return batched(make(recipe.id.partition("/")[2], recipe))

    return lambda recipe: made(recipe.model_dump_json(include={"id", "kwargs", "groups"}))


def rewrapped(wrapper: Any, attribute: str, inner: Any) -> Any:
    """A copy of a wrapper, round `inner`. `copy.copy` recurses for ever on one that forwards its attributes."""
    copied = object.__new__(type(wrapper))
    vars(copied).update(vars(wrapper) | {attribute: inner})
    return copied


class _Row(NamedTuple):
    state: Any
    key: jax.Array
    """With the age folded in, it is the key of the next step."""
    age: jax.Array


class _Shapes(NamedTuple):
    packing: Packing
    report: Any
    """The structure of the reward, the two flags and the info, whose leaves are the columns of a report."""


class Program:
    """A task's functions for a batch of packed rows. JAX compiles each of them once for each width.

    Each may also be given the numbers of each row's `Models`, and is then compiled anew.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.spaces = space_tree(task.observations)
        self.has_real_actions = np.issubdtype(task.actions.dtype, np.floating)
        self._reset_row = jax.jit(self._with_physics(self._first))
        self._reset_rows = jax.jit(jax.vmap(self._reset_row))
        self._step_rows = jax.jit(jax.vmap(jax.jit(self._with_physics(self._next))))
        self.reset = jax.jit(self._reset, compiler_options=_same_at_any_width())
        self.step = jax.jit(self._step, compiler_options=_same_at_any_width())
        self.pushed_field = cache(lambda push: task.pushed_field(push, self.shapes.packing))

    @cached_property
    def shapes(self) -> _Shapes:
        """Those after a step, since a reset may give an integer 0 where the steps give floats."""
        width, actions = self.task.widths[0], self.task.actions
        first = jax.eval_shape(self._reset_rows, np.zeros(width, np.int32))[0]
        any_actions = np.zeros((width, *(actions.shape or ())), actions.dtype)
        later, _, report = jax.eval_shape(self._step_rows, first, any_actions)
        before, after = ([leaf.shape for leaf in jax.tree.leaves(rows)] for rows in (first, later))
        if before != after:
            raise InputError("its `step` returns a state with other fields or shapes than its `reset`; make them alike")
        return _Shapes(Packing(jax.eval_shape(self._reset_row, np.int32(0))[0], later), jax.tree.structure(report))

    def _with_physics(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def played(*arguments: Any, physics: jax.Array | None = None) -> Any:
            with nullcontext() if physics is None else self.task.models.using(physics):
                return function(*arguments)

        return played

    def _reset(self, seeds: jax.Array, physics: jax.Array | None = None) -> tuple[jax.Array, Tree]:
        rows, observations = self._reset_rows(seeds, physics=physics)
        return self.shapes.packing.pack(rows), observations

    def _step(
        self, words: jax.Array, actions: jax.Array, physics: jax.Array | None = None
    ) -> tuple[jax.Array, Tree, jax.Array]:
        packing = self.shapes.packing
        rows, observations, report = self._step_rows(packing.unpack(words), actions, physics=physics)
        return packing.pack(rows), observations, jnp.stack(jax.tree.leaves(report), axis=1, dtype=float)

    def _first(self, seed: jax.Array) -> tuple[_Row, Tree]:
        key = jax.random.PRNGKey(seed)
        state, observation = self.task.reset(key)
        return _Row(state, jax.random.fold_in(key, _STEPS), jnp.int32(0)), self._conformed(observation)

    def _next(self, row: _Row, action: jax.Array) -> tuple[_Row, Tree, Any]:
        step = self.task.step(jax.random.fold_in(row.key, row.age), row.state, action)
        age = row.age + 1
        truncated = jnp.logical_or(step.truncated, age >= (self.task.limit or jnp.inf))
        numbers = [jnp.reshape(number, ()) for number in (step.reward, step.terminated, truncated)]
        return _Row(step.state, row.key, age), self._conformed(step.observation), (*numbers, _scalars(step.info))

    def _conformed(self, observation: Any) -> Tree:
        def leaf(space: gymnasium.Space, values: Any) -> jax.Array:
            values = jnp.asarray(values, jax.dtypes.canonicalize_dtype(space.dtype))
            if values.size != np.prod(space.shape or ()):
                raise InputError(
                    f"an observation has the shape {values.shape}, and its space says {space.shape}; "
                    "correct `observation_space`"
                )
            return values.reshape(space.shape)

        return tree_map(leaf, self.spaces, observation)

    @cached_property
    def key_columns(self) -> list[int]:
        words = self.reset(np.full(self.task.widths[0], _LARGE_SEED, np.int32))[0]
        return self.shapes.packing.key_columns(np.asarray(words)[0])


@cache
def _same_at_any_width() -> dict[str, str]:
    """XLA hands large sums to a library that adds in another order, so a row would depend on the size of its batch."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(jnp.negative, compiler_options=options)(0)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


@partial(jax.jit, static_argnames="words")
def _fresh_keys(seeds: jax.Array, words: int) -> jax.Array:
    """[rows, words] of random bits, any run of which is a key."""
    keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.PRNGKey(seed), _COPIES))(seeds)
    return jax.vmap(lambda key: jax.random.bits(key, (words,), jnp.uint32))(keys).view(jnp.int32)


def _scalars(info: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that are one number, in dicts that may nest."""
    found = {}
    for name, value in info.items():
        if isinstance(value, Mapping):
            found[name] = _scalars(value)
        elif jnp.isscalar(value) and not isinstance(value, str) and not is_key(jnp.result_type(value)):
            found[name] = value
    return found


class Functional(Simulator):
    """It runs on the GPU where the step does and JAX has one. The rows' states are then there too."""

    def __init__(self, program: Program) -> None:
        self._program = program
        gpus = [device for device in jax.local_devices() if device.platform == "gpu"] if on_gpu() else []
        self._on_host = not gpus
        self._device = gpus[torch.get_default_device().index or 0] if gpus else jax.local_devices(backend="cpu")[0]
        self._widths = _GPU_WIDTHS if gpus else program.task.widths
        self._reset_widths = _GPU_WIDTHS[:1] if gpus else program.task.reset_widths
        self._words: Tensor | None = None
        """[rows, words]. Nothing is ever written into it, since JAX and other simulators may share its memory."""
        self._unpushed: dict[str, Tensor] = {}
        """The leaves that are put back after the next step."""
        self._seeds: list[int | None] = []
        """A copy with draws of its own has none."""
        self._physics: Tensor | None = None
        """[rows, numbers], once any row has its own."""

    def join(self, seeds: Sequence[int]) -> Tree:
        words, observations = self._call(self._program.reset, self._reset_widths, _as_words(seeds))
        self._words = words if self._words is None else torch.cat([self._words, words])
        self._seeds += seeds
        if self._physics is not None:
            self._physics = torch.cat([self._physics, self._numbers([()]).expand(len(seeds), -1)])
        return self._shown(observations)

    def step(self, actions: Tensor, fetch: Fetch = to_host) -> Outcome:
        assert self._words is not None
        actions = fetch(actions) if self._on_host else actions
        actions = actions.detach().to(torch.float32 if self._program.has_real_actions else torch.int32)
        inputs = (self._words, actions) if self._physics is None else (self._words, actions, self._physics)
        self._words, observations, report = self._call(self._program.step, self._widths, *inputs)
        while self._unpushed:
            self._words = self._program.shapes.packing.with_numbers(self._words, *self._unpushed.popitem())
        columns = (report if self._on_host else fetch(report)).numpy().T.astype(np.float64, order="C")
        reward, terminated, truncated, info = jax.tree.unflatten(self._program.shapes.report, list(columns))
        infos = ByKey(info, len(reward), np.arange(len(reward)))
        return Outcome(self._shown(observations), reward, terminated != 0, truncated != 0, infos.won(), infos)

    def push(self, push: Push, amounts: np.ndarray) -> None:
        assert self._words is not None
        field, packing = self._program.pushed_field(push), self._program.shapes.packing
        poses = packing.numbers(self._words, field.pose).numpy(force=True)
        numbers = packing.numbers(self._words, field.name)
        additions = np.zeros(numbers.shape)
        for row in np.flatnonzero(amounts.any(1)):
            additions[row] = field.addition(poses[row], amounts[row])
        if field.for_one_step:
            self._unpushed.setdefault(field.name, numbers)
        self._words = packing.with_numbers(self._words, field.name, numbers + torch.from_numpy(additions).to(numbers))

    def set_physics(self, edits: Mapping[int, Sequence[Edit]]) -> dict[int, Tree]:
        assert self._words is not None
        before = self._numbers([()]).expand(len(self._words), -1) if self._physics is None else self._physics
        self._physics = before.index_put((torch.tensor(list(edits)).to(before.device),), self._numbers(edits.values()))
        seeds = {row: seed for row in edits if (seed := self._seeds[row]) is not None}
        if not seeds:
            return {}
        inputs = _as_words(list(seeds.values())), take_rows(self._physics, list(seeds))
        words, observations = self._call(self._program.reset, self._reset_widths, *inputs)
        self._words = self._words.index_put((torch.tensor(list(seeds)).to(words.device),), words)
        shown = self._shown(observations)
        return {row: take_rows(shown, [place]) for place, row in enumerate(seeds)}

    def _numbers(self, edits: Iterable[Sequence[Edit]]) -> Tensor:
        assert self._words is not None
        return torch.from_numpy(np.stack(list(map(self._program.task.models.numbers, edits)))).to(self._words.device)

    def keep(self, rows: Rows) -> None:
        self._words, self._physics = take_rows((self._words, self._physics), rows) if len(rows) else (None, None)
        self._seeds = [self._seeds[row] for row in rows]

    def restore(self, source: Self, rows: Rows, seeds: Sequence[int]) -> None:
        words, self._physics = take_rows((source._words, source._physics), rows)
        self._seeds = [None] * len(rows)
        self._words = self._reseeded(words, seeds)

    def fork(self, rows: Rows, seeds: Sequence[int]) -> None:
        self.keep(rows)
        if seeds:
            assert self._words is not None
            copies = np.flatnonzero(repeats(rows))
            self._words[copies] = self._reseeded(self._words[copies], seeds)

    def _reseeded(self, words: Tensor, seeds: Sequence[int]) -> Tensor:
        columns = self._program.key_columns
        words[:, columns] = self._call(partial(_fresh_keys, words=len(columns)), self._widths, _as_words(seeds))
        return words

    def close(self) -> None:
        self.keep([])

    def _call(self, function: Callable[..., Any], widths: Sequence[int], *inputs: Tensor) -> Any:
        """On any number of rows, by calls on blocks of the widths for which it is compiled."""
        outputs = []
        with jax.default_device(self._device):
            for start, count, width in _blocks(len(inputs[0]), widths):
                heartbeat.beat()
                arrays = function(*(_to_jax(_padded(rows[start : start + count], width)) for rows in inputs))
                outputs.append((arrays, count))
        if len(outputs) == 1:
            return jax.tree.map(partial(_to_torch, count=count), arrays)
        blocks = [jax.tree.map(partial(_to_torch, count=count), arrays) for arrays, count in outputs]
        return jax.tree.map(lambda *parts: torch.cat(parts), *blocks)

    def _shown(self, observations: Tree) -> Tree:
        return tree_map(_as_observed, self._program.spaces, observations)


def _blocks(rows: int, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The first row of each, its number of rows, and its width. Two narrow blocks cost less than one half empty."""
    start = 0
    while start < rows:
        width = next((width for width in widths if 2 * width >= rows - start), widths[-1])
        yield start, min(width, rows - start), width
        start += width


def _padded(rows: Tensor, width: int) -> Tensor:
    """With copies of the last row. A made-up state could keep a solver from converging, and all rows waiting."""
    if len(rows) == width:
        return rows
    return torch.cat([rows, rows[-1:].expand(width - len(rows), *rows.shape[1:])])


def _as_words(seeds: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.asarray(seeds, np.uint64).astype(np.int32))


def _to_jax(tensor: Tensor) -> Any:
    return tensor.numpy() if tensor.is_cpu else jax.dlpack.from_dlpack(tensor.contiguous())


def _to_torch(array: jax.Array, count: int) -> Tensor:
    """It shares the array's memory. No array is kept or handed to JAX again, so a write into it changes no state."""
    return torch.from_dlpack(array)[:count]


def _as_observed(space: gymnasium.Space, values: Tensor) -> Tensor:
    """Pixels as floats, and with the 64 bits that JAX does not keep."""
    dtype = torch.float32 if space.dtype == np.uint8 else getattr(torch, np.dtype(space.dtype).name)
    return to_device(values).to(dtype)
