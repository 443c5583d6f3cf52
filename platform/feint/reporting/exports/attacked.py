"""Gives a Gymnasium environment the errors that feint found. It needs only Gymnasium and NumPy.

    from attacked import Attacked

    env = Attacked(make_env())    # the environment as the policy sees it, before any normaliser
    observation, info = env.reset(seed=env.seed_of_the_episode)

In `errors.json`, a list with an entry for each step begins again when it runs out. So one entry is a constant.
"""

import copy
import json
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

ERRORS = Path(__file__).with_name("errors.json")


class Attacked(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, file: str | Path = ERRORS) -> None:
        super().__init__(env)
        self.attack = json.loads(Path(file).read_text(encoding="utf-8"))
        self.seed_of_the_episode = self.attack["seed"]
        self._oldest = max((max(part["ages"]) for part in self.attack["readings"] if "ages" in part), default=0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._time = 0
        self._first = copy.deepcopy(observation)
        self._past: list[Any] = []
        return self._sensed(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._played(action))
        self._time += 1
        return self._sensed(observation), reward, terminated, truncated, info

    def _now(self, by_step: list[Any]) -> Any:
        return by_step[self._time % len(by_step)]

    def _played(self, action: Any) -> Any:
        space: Any = self.action_space
        if "action_errors" in self.attack:
            moved = np.clip(action, space.low, space.high) + np.array(self._now(self.attack["action_errors"]))
            return moved.clip(space.low, space.high).astype(space.dtype)
        if "replaced_actions" in self.attack and self._now(self.attack["replaced_actions"]) is not None:
            return np.array(self._now(self.attack["replaced_actions"]))[()]
        return action

    def _sensed(self, observation: Any) -> Any:
        self._past = [copy.deepcopy(observation), *self._past[: self._oldest]]
        for part in self.attack["readings"]:
            space = _at(self.observation_space, part["path"])
            numbers = np.array(_at(observation, part["path"]), float).ravel()
            features = part["features"]
            if "ages" in part:
                earlier = self._past[min(self._now(part["ages"]), len(self._past) - 1)]
                numbers[features] = np.ravel(_at(earlier, part["path"]))[features]
            else:
                true = numbers[features]
                low, high = (
                    np.minimum(space.low.ravel()[features], true),
                    np.maximum(space.high.ravel()[features], true),
                )
                numbers[features] = (true + self._errors(part)).clip(low, high)
            observation = _with(observation, part["path"], numbers.reshape(space.shape).astype(space.dtype)[()])
        return observation

    def _errors(self, part: dict[str, Any]) -> np.ndarray:
        """With `slopes` they depend on the true observation: on the first, if they stay as they began."""
        errors = np.array(self._now(part["errors"]))
        if "slopes" not in part:
            return errors
        true = self._first if part["stays_as_it_began"] else self._past[0]
        return (errors + np.array(part["slopes"]) @ np.ravel(true)).clip(-np.array(part["bounds"]), part["bounds"])


def _at(tree: Any, path: list[Any]) -> Any:
    return _at(tree[path[0]], path[1:]) if path else tree


def _with(tree: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    branch = _with(tree[path[0]], path[1:], value)
    return {**tree, path[0]: branch} if isinstance(tree, dict) else (*tree[: path[0]], branch, *tree[path[0] + 1 :])
