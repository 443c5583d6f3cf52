"""An environment that is the user's own, and what feint puts right in one."""

import ctypes
import os
import random
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs import registration
from gymnasium.vector import VectorWrapper

from feint.base.errors import InputError
from feint.base.trees import Tree, paths, tree_map
from feint.simulators.opaque import Opaque, with_handles
from feint.simulators.recipe import BATCHED_FAMILIES, Recipe
from feint.simulators.spaces import space_tree
from feint.simulators.wrappers import BUILT_IN

_OWN_FAMILIES = ("atari", "dmc", "smac", *BATCHED_FAMILIES)
_FEWEST_SAMPLES = 100


def is_custom(recipe: Recipe) -> bool:
    """Whether more than its recipe and the versions of its libraries can change how it plays."""
    if any(name not in BUILT_IN for wrapper in recipe.wrappers or () for name in wrapper):
        return True
    if recipe.family != "gymnasium":
        return recipe.family not in _OWN_FAMILIES
    reads_a_file = any(isinstance(value, str) and _is_path(value) for value in recipe.kwargs.values())
    return ":" in recipe.id or reads_a_file or own_registration(recipe) is not None


def _is_path(text: str) -> bool:
    """A bare word may be a folder's name by chance. These functions, unlike `Path`'s, take any text."""
    path = os.path.expanduser(text)  # noqa: PTH111
    return os.path.isfile(path) or ("/" in text and os.path.isdir(path))  # noqa: PTH112, PTH113


def own_registration(recipe: Recipe) -> registration.EnvSpec | None:
    """If its id is known only because code in this process has registered it."""
    spec = gymnasium.registry.get(recipe.id) if recipe.family == "gymnasium" else None
    if spec is None or str(spec.entry_point).startswith("ale_py."):
        return None
    return None if spec == _gymnasiums_own().get(recipe.id) else spec


@cache
def _gymnasiums_own() -> dict[str, registration.EnvSpec]:
    theirs, registration.registry = registration.registry, {}
    try:
        runpy.run_path(str(gymnasium.envs.__file__))
        return registration.registry
    finally:
        registration.registry = theirs


def layers_of(env: Any) -> Iterator[Any]:
    """Outermost first."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def own_method(env: gymnasium.Env, name: str) -> Any:
    """Of the outermost layer whose class has it, or None."""
    return next((getattr(layer, name) for layer in layers_of(env) if hasattr(type(layer), name)), None)


class PrivateGenerators:
    """The global generators of Python, NumPy and torch, as they would be in a process that held one environment."""

    def __init__(self, seed: int) -> None:
        self._python = random.getstate()
        self._numpy = np.random.MT19937(0)
        self._torch = torch.default_generator.get_state()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """In place, since making NumPy's generator costs as much as a short episode."""
        self._seed = seed
        self._cards: list[torch.Tensor] = []
        with self:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        numpy: Any = np.random
        outgoing = random.getstate(), numpy.get_bit_generator(), torch.default_generator.get_state()
        random.setstate(self._python)
        numpy.set_bit_generator(self._numpy)
        torch.default_generator.set_state(self._torch)
        self._python, self._numpy, self._torch = outgoing
        if torch.cuda.is_initialized():
            self._swap_cards()

    def _swap_cards(self) -> None:
        cards = torch.cuda.default_generators
        incoming, self._cards = self._cards, [card.get_state() for card in cards]
        for card, state in zip(cards, incoming, strict=False):
            card.set_state(state)
        if not incoming:
            torch.cuda.manual_seed_all(self._seed)

    def follow(self, other: "PrivateGenerators") -> None:
        """From here on it draws what `other` would."""
        self._python = other._python
        self._torch = other._torch
        self._seed, self._cards = other._seed, other._cards
        # Setting it takes longer than all the rest of a copy, and few environments ever draw from it.
        if _position_of(self._numpy) != _position_of(other._numpy):
            self._numpy.state = other._numpy.state

    def position(self) -> tuple[Any, ...]:
        """It changes with every draw."""
        return self._python, _position_of(self._numpy), self._torch.numpy().tobytes()


def _position_of(generator: np.random.MT19937) -> bytes:
    """Its 624 words and its place among them. Reading `state` takes forty times as long."""
    return ctypes.string_at(generator.ctypes.state_address, 625 * 4)


class _NoGenerators(PrivateGenerators):
    """Leaves the global generators as they are."""

    def __init__(self) -> None: ...

    def seed(self, seed: int) -> None: ...

    def _swap(self) -> None: ...


_NO_GENERATORS = _NoGenerators()
_are_shared = ContextVar("are_shared", default=False)


def generators_for_one() -> PrivateGenerators:
    return _NO_GENERATORS if _are_shared.get() else PrivateGenerators(0)


@contextmanager
def shared_generators(seed: int) -> Iterator[None]:
    """The environments that are made inside share one set of global generators, and must be played inside.

    Keeping them apart takes most of the time of a simple task. A draw from them is then still a fresh one, but an
    episode that makes one no longer follows its own seed.
    """
    with PrivateGenerators(seed):
        token = _are_shared.set(True)
        try:
            yield
        finally:
            _are_shared.reset(token)


class Conformed(gymnasium.Wrapper):
    """Its observations are copies in their space's dtype, and its global generators are its own and follow its seed."""

    def __init__(self, env: gymnasium.Env, generators: PrivateGenerators) -> None:
        super().__init__(env)
        self.generators = generators
        self.dtypes: set[tuple[str, str]] = set()
        """Each that it has given in place of its space's, with that one."""
        self.frozen = [type(layer).__name__ for layer in layers_of(env) if freeze(layer)]
        self.observation_space = with_handles(env.observation_space)
        self._spaces = space_tree(self.observation_space)
        self._paths = paths(self._spaces)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        if seed is not None:
            self.generators.seed(seed)
        with self.generators:
            outcome = self.env.reset(seed=seed, options=options)
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise InputError("`reset` must return the observation and an info dict, as Gymnasium's does; add the dict")
        return self._observation(outcome[0]), outcome[1]

    def step(self, action: Any) -> tuple[Tree, Any, bool, bool, dict]:
        with self.generators:
            outcome = self.env.step(action)
        if len(outcome) != 5:
            raise InputError(
                f"`step` returns {len(outcome)} values; return observation, reward, terminated, truncated and info"
            )
        return self._observation(outcome[0]), *outcome[1:]

    def _observation(self, observation: Tree) -> Tree:
        return tree_map(self._leaf, self._spaces, self._paths, shaped_like(self._spaces, observation))

    def _leaf(self, space: gymnasium.Space, path: str, given: Any) -> Any:
        if isinstance(space, Opaque):
            return space.handle(given)
        assert space.dtype is not None
        array = np.asarray(given)
        if array.shape != space.shape:
            raise InputError(
                f"an observation{path and f' at {path}'} has the shape {array.shape}, and its space says "
                f"{space.shape}; correct `observation_space`"
            )
        cast = array.astype(space.dtype)
        if array.dtype != space.dtype and isinstance(space, gymnasium.spaces.Box):
            self.dtypes.add((str(array.dtype), str(space.dtype)))
            if space.dtype.kind != "f" and not np.array_equal(cast, array):
                raise InputError(
                    f"an observation{path and f' at {path}'} holds {array.dtype} numbers that its space's "
                    f"{space.dtype} cannot; correct the dtype of `observation_space`"
                )
        return cast if cast.ndim or isinstance(space, gymnasium.spaces.Box) else cast[()]


def shaped_like(spaces: Tree, observation: Any) -> Tree:
    """An environment may give a list for a tuple, or keys that its space does not have."""
    if isinstance(spaces, dict):
        return {key: shaped_like(space, observation[key]) for key, space in spaces.items()}
    if isinstance(spaces, tuple):
        return tuple(shaped_like(space, part) for space, part in zip(spaces, observation, strict=True))
    return observation


def unfrozen(cause: str) -> InputError:
    return InputError(
        f"{cause}, so the policy would not see what it was trained on; load the statistics from training and stop "
        "their updates, or leave the normaliser out and give them to feint.TorchPolicy as `mean` and `std`"
    )


def is_learning(layer: Any) -> bool:
    """Whether it is Gymnasium's normaliser of observations, or one like it, and still updates its statistics."""
    return "obs_rms" in vars(layer) and getattr(layer, "update_running_mean", False) is True


def freeze(layer: Any) -> bool:
    """Only statistics that were loaded are those of training. New ones would leave observations as they are."""
    if not is_learning(layer):
        return False
    statistics = layer.obs_rms
    count = getattr(statistics, "count", 0)
    assigned = count < 1 and (np.any(getattr(statistics, "mean", 0)) or np.any(getattr(statistics, "var", 1) != 1))
    if assigned or count >= _FEWEST_SAMPLES:
        layer.update_running_mean = False
    return not layer.update_running_mean
