"""Atari games through ale-py, preprocessed as the victim's recipe says."""

import math
import pickle
from collections.abc import Sequence
from typing import Any, ClassVar

import ale_py
import cv2
import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation

from feint.base.errors import InputError
from feint.simulators.recipe import AtariRecipe, Recipe

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
cv2.setNumThreads(0)

_SET_BY_RECIPE = {
    "frameskip": "frame_skip",
    "repeat_action_probability": "sticky_probability",
    "full_action_space": "action_set",
    "obs_type": "grayscale",
}


class StickyKeys:
    """The emulator's sticky actions, draw for draw. Its own cannot be copied: a saved state lacks the held key."""

    def __init__(self, probability: float, draws: np.random.RandomState) -> None:
        self.draws = draws
        self._threshold = float(np.float32(probability)) * 2**32
        self._held = ale_py.Action.NOOP

    def __call__(self, key: ale_py.Action) -> ale_py.Action:
        """The one that this frame plays."""
        first_players, _ = self.draws.randint(2**32, size=2, dtype=np.uint32)
        if first_players >= self._threshold:
            self._held = key
        return self._held


class LoadedOnce(gymnasium.Wrapper):
    """Loading a game lasts as long as 250 steps, and ale-py does it for each instance and again for each seed.

    This restores the state that loading gives, and an instance that is closed is kept for the next that is made.
    """

    _closed: ClassVar[list["LoadedOnce"]] = []

    def __init__(self, env: gymnasium.Env, key: str) -> None:
        super().__init__(env)
        self._key = key
        self._loaded = pickle.dumps(self.get_wrapper_attr("ale").cloneState())
        self._is_open = True

    @classmethod
    def made(cls, name: str, arguments: dict[str, Any]) -> gymnasium.Env:
        key = repr((name, arguments))
        cls._closed[:] = [closed for closed in cls._closed if closed._key == key]
        if cls._closed:
            closed = cls._closed.pop()
            closed._restore(None)
            return cls(closed.env, key)
        env = gymnasium.make(name, disable_env_checker=True, **arguments)
        is_ales_own = type(env.unwrapped) is ale_py.AtariEnv and env.spec and not env.spec.additional_wrappers
        return cls(env, key) if is_ales_own else env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._restore(seed)
        return self.env.reset(options=options)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._closed.append(self)

    def _restore(self, seed: int | None) -> None:
        self.get_wrapper_attr("seed_game")(seed)
        self.get_wrapper_attr("ale").restoreState(pickle.loads(self._loaded))


class Shrinker:
    """OpenCV's `INTER_AREA`, computed again only for the bands of the screen that have changed since the last call.

    A band is the fewest rows of the screen that make whole rows of the frame, so the result is the same to the bit.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        self._height, self._width = size
        self._screen: np.ndarray | None = None
        self._frame = np.zeros(0, np.uint8)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        count = math.gcd(len(screen), self._height)
        last, self._screen = self._screen, screen
        if last is None or self._width > screen.shape[1] or not _divides_exactly(len(screen), self._height):
            self._frame = self._resized(screen, self._height)
            return self._frame
        changed = (screen != last).reshape(count, -1).any(1).nonzero()[0]
        self._frame = self._frame.copy()
        if len(changed):
            bands = screen.reshape(count, -1).take(changed, 0).reshape(-1, *screen.shape[1:])
            shrunk = self._resized(bands, len(changed) * self._height // count)
            self._frame.reshape(count, -1)[changed] = shrunk.reshape(len(changed), -1)
        return self._frame

    def _resized(self, screen: np.ndarray, height: int) -> np.ndarray:
        return cv2.resize(screen, (self._width, height), interpolation=cv2.INTER_AREA)


def _divides_exactly(rows: int, height: int) -> bool:
    """Whether it shrinks by a ratio in halves, so that OpenCV's weights have no rounding that differs among bands."""
    return rows >= height and 2 * rows % height == 0


class Frames(gymnasium.Wrapper):
    """One small frame for each action: no-ops at the start, frame skip, pooling, resizing, and FIRE."""

    def __init__(self, env: gymnasium.Env, recipe: AtariRecipe) -> None:
        super().__init__(env)
        self._recipe = recipe
        self._ale = env.get_wrapper_attr("ale")
        self._keys = self._ale.getLegalActionSet() if recipe.action_set == "full" else self._ale.getMinimalActionSet()
        shape = recipe.resize if recipe.grayscale else (*recipe.resize, 3)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self._sticky: StickyKeys | None = None
        self._resize = Shrinker(recipe.resize)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        recipe = self._recipe
        self.env.reset(seed=seed, options=options)
        if recipe.sticky_probability:
            kept = self._sticky.draws if self._sticky and seed is None else None
            draws = kept or np.random.RandomState(self._ale.getInt("random_seed") % 2**32)
            self._sticky = StickyKeys(recipe.sticky_probability, draws)
        frame = self._image([self._screen()])
        noops = int(self.np_random.integers(1, recipe.noop_max + 1)) if recipe.noop_max else 0
        for _ in range(noops):
            frame, _ = self._hold(0, recipe.frame_skip if recipe.pipeline == "rllib" else 1)
        return self._play(recipe.fire_on_reset, frame)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        lives = self._ale.lives()
        frame, reward = self._hold(int(action), self._recipe.frame_skip)
        if self._ale.lives() < lives:
            frame, more = self._play(self._recipe.fire_on_life_loss, frame)
            reward += more
        return frame, reward, self._ale.game_over(with_truncation=False), self._ale.game_truncated(), {}

    def _play(self, actions: Sequence[int], frame: np.ndarray) -> tuple[np.ndarray, float]:
        total = 0.0
        for action in actions:
            if not self._ale.game_over():
                frame, reward = self._hold(action, self._recipe.frame_skip)
                total += reward
        return frame, total

    def _hold(self, action: int, frames: int) -> tuple[np.ndarray, float]:
        reward = 0.0
        screens = []
        for left in reversed(range(frames)):
            reward += self._ale.act(self._sticky(self._keys[action]) if self._sticky else self._keys[action])
            if left < self._recipe.max_pool:
                screens.append(self._screen())
        return self._image(screens), reward

    def _screen(self) -> np.ndarray:
        if not self._recipe.grayscale or self._recipe.pipeline == "sb3":
            return self._ale.getScreenRGB()
        if self._recipe.pipeline == "rllib":
            return cv2.cvtColor(self._ale.getScreenRGB(), cv2.COLOR_RGB2GRAY)
        return self._ale.getScreenGrayscale()

    def _image(self, screens: list[np.ndarray]) -> np.ndarray:
        if self._recipe.pipeline == "rllib":
            return np.maximum(self._resize(screens[0]), self._resize(screens[-1]))
        pooled = np.maximum(screens[0], screens[-1])
        return self._resize(
            cv2.cvtColor(pooled, cv2.COLOR_RGB2GRAY) if self._recipe.grayscale and pooled.ndim == 3 else pooled
        )


class Stacks(FrameStackObservation):
    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        """Gymnasium's own step copies the stack twice, by functions that serve any space."""
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.obs_queue.append(frame)
        return np.array(self.obs_queue), reward, terminated, truncated, info


def make(recipe: Recipe) -> gymnasium.Env:
    atari = recipe.atari
    assert atari is not None
    for key in recipe.kwargs.keys() & _SET_BY_RECIPE:
        raise InputError(f"kwargs.{key} would clash with the preprocessing; set atari.{_SET_BY_RECIPE[key]} instead")
    arguments: dict[str, Any] = {
        "frameskip": 1,
        "repeat_action_probability": 0.0,
        "full_action_space": atari.action_set == "full",
        **recipe.kwargs,
    }
    env = LoadedOnce.made(recipe.id, arguments)
    meanings = tuple(env.get_wrapper_attr("get_action_meanings")())
    if atari.action_meanings not in (None, meanings):
        raise InputError(f"atari.action_meanings are not those of {recipe.id}, which has {', '.join(meanings)}")
    if max(atari.fire_on_reset + atari.fire_on_life_loss, default=0) >= len(meanings):
        raise InputError(f"{recipe.id} has actions 0 to {len(meanings) - 1}; correct the atari.fire_on_* lists")
    frames = Frames(env, atari)
    padding = atari.padding
    fill = padding if padding == "reset" else np.full_like(frames.observation_space.sample(), padding)
    return Stacks(frames, atari.stack, padding_type=fill)
