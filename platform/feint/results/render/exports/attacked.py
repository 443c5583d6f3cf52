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
        self._actions: list[tuple[Any, Any]] = []
        sensed = self._sensed(observation)
        return self._deliver(_kept(self.attack.get("kept_at_first", ()), sensed, sensed)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        played = self._played(action)
        self._actions.append((np.array(action), np.array(played)))
        observation, reward, terminated, truncated, info = self.env.step(played)
        self._time += 1
        observation = _kept(self.attack.get("kept", ()), self._delivered, self._with_commands(observation))
        return self._deliver(self._sensed(observation)), reward, terminated, truncated, info

    def _deliver(self, observation: Any) -> Any:
        self._delivered = copy.deepcopy(observation)
        return observation

    def _with_commands(self, observation: Any) -> Any:
        """Where it shows an earlier action, the policy sees the one that it chose."""
        for echo in self.attack.get("echoes", ()):
            if echo["lag"] < len(self._actions):
                chosen, played = (self._shown(echo, action) for action in self._actions[-1 - echo["lag"]])
                observation = _written(observation, echo, _read(observation, echo) + np.nan_to_num(chosen - played))
        return observation

    def _shown(self, echo: dict[str, Any], action: np.ndarray) -> float:
        space = self.action_space
        curve = np.array(echo["curve"], float)
        if not isinstance(space, gymnasium.spaces.Box):
            return curve[action.ravel()[echo["action"]]]
        gain, offset, least, most, squashed = curve
        number = action.clip(space.low, space.high).ravel()[echo["action"]]
        line = gain * (np.tanh(number) if squashed else number) + offset
        return np.fmin(np.fmax(line, least), most)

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
        finite = np.nan_to_num(np.ravel(true), nan=0, posinf=0, neginf=0)
        return (errors + np.array(part["slopes"]) @ finite).clip(-np.array(part["bounds"]), part["bounds"])


def _kept(copies: Any, delivered: Any, observation: Any) -> Any:
    """In a stack, an older frame stays as it was delivered."""
    for part in copies:
        observation = _written(observation, part, _read(delivered, part["from"]))
    return observation


def _read(observation: Any, part: dict[str, Any]) -> np.ndarray:
    return np.ravel(_at(observation, part["path"]))[part["features"]]


def _written(observation: Any, part: dict[str, Any], values: np.ndarray) -> Any:
    array = np.array(_at(observation, part["path"]))
    array.flat[part["features"]] = values
    return _with(observation, part["path"], array[()])


def _at(tree: Any, path: list[Any]) -> Any:
    return _at(tree[path[0]], path[1:]) if path else tree


def _with(tree: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    branch = _with(tree[path[0]], path[1:], value)
    return {**tree, path[0]: branch} if isinstance(tree, dict) else (*tree[: path[0]], branch, *tree[path[0] + 1 :])
