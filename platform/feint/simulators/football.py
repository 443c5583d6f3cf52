"""Google Research Football through envpool: `football/SCENARIO`. One player is controlled, and a goal pays ±1."""

from typing import Any

import numpy as np
from gymnasium import spaces

from feint.base.errors import InputError, needs_extra, unknown
from feint.base.seeds import Split
from feint.simulators.adapter import Adapter
from feint.simulators.recipe import Recipe


class Football(Adapter):
    """It shows the minimap: a plane each for the two teams, the ball and the controlled player."""

    packages = ("envpool",)

    def __init__(self, scenario: str) -> None:
        with needs_extra("football"):
            import envpool
        tasks = {
            task.partition("/")[2].removesuffix("-v1"): task for task in envpool.list_all_envs() if "gfootball/" in task
        }
        if scenario not in tasks:
            raise unknown("scenario", scenario, tasks)
        self._make = lambda seed: envpool.make_gymnasium(tasks[scenario], num_envs=1, seed=[seed])
        self._engine: Any = None
        self.limit = envpool.make_spec(tasks[scenario]).config.max_episode_steps + 1
        self.observation_space = spaces.Box(0, 255, (72, 96, 4), np.uint8)
        self.action_space = spaces.Discrete(19)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """An engine takes its seed only when it is made, which lasts as long as 150 steps. So a fitting episode, whose
        seed need only be no test seed, goes on with the engine that is there."""
        super().reset(seed=seed)
        if self._engine is None or (seed is not None and seed < Split.FIT):
            self._engine = self._make(seed or 0)
        return self._engine.reset()[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen, reward, terminated, truncated, _ = self._engine.step(np.array([action], np.int32))
        return seen[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def close(self) -> None:
        self._engine = None


def make(recipe: Recipe) -> Football:
    if recipe.kwargs:
        raise InputError("a football scenario takes no `kwargs`; leave them out")
    return Football(recipe.id.removeprefix("football/"))
