"""Any PettingZoo parallel environment, as a team of all its agents."""

import importlib
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from feint.base.errors import InputError, needs_extra
from feint.simulators.infos import WIN_FLAGS
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK, is_image
from feint.simulators.team import WON, Team
from feint.simulators.wrappers import OBSERVATION


def make(recipe: Recipe) -> gymnasium.Env:
    with needs_extra("teams"):
        import pettingzoo  # noqa: F401
    name = recipe.id.partition("/")[2]
    module = importlib.import_module(name)
    if not hasattr(module, "parallel_env"):
        raise InputError(
            f"{name} has no `parallel_env`; name a module that has, as in pettingzoo/mpe2.simple_spread_v4"
        )
    return Parallel(module.parallel_env(**recipe.kwargs))


def _own(seen: Any) -> Any:
    """Of a space or an observation: the part that is not PettingZoo's action mask."""
    return seen[OBSERVATION] if isinstance(seen, Mapping) and set(seen.keys()) == {OBSERVATION, MASK} else seen


def _padded(arrays: list[np.ndarray]) -> np.ndarray:
    longest = max(map(len, arrays))
    return np.stack([np.pad(array, [(0, longest - len(array))] + [(0, 0)] * (array.ndim - 1)) for array in arrays])


def _stacked(boxes: list[Any]) -> spaces.Box:
    """Padding has no range, so nothing can move it."""
    low, high = (_padded([getattr(box, side) for box in boxes]) for side in ("low", "high"))
    dtype = np.uint8 if all(map(is_image, boxes)) else np.float32
    return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)


class Parallel(Team):
    """An agent that has left sees zeros, and its action is not sent. The reward is the mean over those that get one."""

    packages = ("pettingzoo",)

    def __init__(self, env: Any) -> None:
        self.inner = env
        self._names = list(env.possible_agents)
        self._seen = [_own(env.observation_space(name)) for name in self._names]
        self._choices = [env.action_space(name) for name in self._names]
        self._images = all(map(is_image, self._seen))
        boxes = [space if self._images else spaces.flatten_space(space) for space in self._seen]
        self._blank: list[Any] = [np.zeros(box.shape or ()) for box in boxes]
        actions: gymnasium.Space
        if all(isinstance(space, spaces.Discrete) for space in self._choices):
            actions = spaces.MultiDiscrete([space.n for space in self._choices])
        elif all(isinstance(space, spaces.Box) and len(space.shape) == 1 for space in self._choices):
            actions = _stacked(self._choices)
        else:
            raise InputError("a team's agents must all have Discrete actions, or all vectors; wrap the environment")
        seen = _stacked(boxes)
        self._has_state = hasattr(env, "state_space")
        state_size = spaces.flatdim(env.state_space if self._has_state else seen)
        super().__init__(list(map(str, self._names)), seen, actions, state_size)
        self.limit = getattr(env.unwrapped, "max_cycles", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._observe(*self.inner.reset(seed=seed, options=options)), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        chosen = {
            name: int(own + space.start)
            if isinstance(space, spaces.Discrete)
            else own[: space.shape[0]].astype(space.dtype)
            for name, space, own in zip(self._names, self._choices, action, strict=True)
            if name in self.inner.agents
        }
        observations, rewards, _, truncations, infos = self.inner.step(chosen)
        over = not self.inner.agents
        truncated = any(truncations.values())
        flags = [own[flag] for own in infos.values() for flag in WIN_FLAGS if flag in own]
        info = {WON: any(flags)} if flags else {}
        reward = fmean(rewards.values()) if rewards else 0.0
        return (
            self._observe(observations, infos),
            reward,
            over and not truncated,
            over and truncated,
            info,
        )

    def state(self) -> np.ndarray:
        return np.ravel(self.inner.state() if self._has_state else self._latest).astype(np.float32)

    def close(self) -> None:
        self.inner.close()

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Any:
        alive = [name in self.inner.agents for name in self._names]
        seen = list(self._blank)
        legal = []
        for index, (name, space) in enumerate(zip(self._names, self._seen, strict=True)):
            if alive[index]:
                own = _own(observations[name])
                seen[index] = own if self._images else spaces.flatten(space, own)
            if isinstance(self.action_space, spaces.MultiDiscrete):
                given = observations[name] if alive[index] and own is not observations[name] else infos.get(name, {})
                mask = np.asarray(given.get(MASK, np.ones(self._choices[index].n))) * alive[index]
                legal.append(mask if mask.any() else np.eye(len(mask))[0])
        self._latest = _padded(seen)
        return self._observation(self._latest, alive, _padded(legal) if legal else None)
