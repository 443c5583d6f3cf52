"""DeepMind Control, from states or from stacked RGB frames: `dmc/DOMAIN-TASK`."""

import os
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from pydantic import Field, StrictBool

from feint.base.errors import InputError, located, needs_extra, unknown
from feint.base.settings import Count, Settings, Whole
from feint.simulators.adapter import Adapter
from feint.simulators.recipe import Recipe
from feint.simulators.rendering import Camera, backend

PAPERS_NAMES = {
    "halfcheetah": "cheetah-run",
    "hopper": "hopper-hop",
    "walker": "walker-walk",
    "humanoid": "humanoid-walk",
    "pendulum": "pendulum-swingup",
}
"""The AAT paper calls the tasks by Gym's names."""
_CONTROL_STEPS = 1000


class ControlOptions(Settings):
    pixels: StrictBool = False
    """Show a stack of RGB frames, `[stack, size, size, 3]`, in place of the state. Only this needs OpenGL."""
    repeat: Annotated[Count, Field(le=_CONTROL_STEPS)] = 1
    """Control steps for each action, whose rewards are summed. An episode has 1,000."""
    stack: Annotated[Count, Field(le=64)] = 4
    """Frames in an observation, oldest first."""
    size: Annotated[Count, Field(ge=8, le=480)] = 84
    """Of a frame's side."""
    camera: Whole = 0
    """One of the task's own."""
    shadows: bool = False
    """Draw shadows and smooth edges, as dm-control does. It is slower, and moves pixels by more than a usual ε."""


def _suite() -> Any:
    import mujoco  # noqa: F401

    # On import dm-control looks for OpenGL, which a state task does not need and `Camera` finds for itself.
    unset = "MUJOCO_GL" not in os.environ
    os.environ.setdefault("MUJOCO_GL", "disable")
    try:
        with needs_extra("dmc"):
            from dm_control import suite
    finally:
        if unset:
            del os.environ["MUJOCO_GL"]
    return suite


class Control(Adapter):
    packages = ("dm-control",)

    def __init__(self, name: str, options: ControlOptions) -> None:
        suite = _suite()
        name = PAPERS_NAMES.get(name.lower(), name)
        tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        if name.lower() == "ant":
            raise InputError("DeepMind Control has no Ant; the nearest is dmc/quadruped-walk, or Gymnasium's Ant-v5")
        if name not in tasks:
            raise unknown("task", name, tasks)
        self._task = suite.load(*tasks[name], task_kwargs={"time_limit": np.inf, "random": 0})
        self._options = options
        self._name = f"{name} {options}"
        self.limit = -(-_CONTROL_STEPS // options.repeat)
        self._data = self._task.physics.data.ptr
        actions = self._task.action_spec()
        low, high = (np.full(actions.shape, end, np.float32) for end in (actions.minimum, actions.maximum))
        self.action_space = spaces.Box(low, high)
        size = sum(int(np.prod(part.shape)) for part in self._task.observation_spec().values())
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        if options.pixels:
            backend()
            model = self._data.model
            if options.camera >= model.ncam:
                raise InputError(f"kwargs.camera: {name} has the cameras 0 to {model.ncam - 1}; choose one of them")
            if not options.shadows:
                model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
            self.observation_space = spaces.Box(0, 255, (options.size, options.size, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._task.task.random.seed(seed)
        self._left = _CONTROL_STEPS
        return self._shown(self._task.reset()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = 0.0
        for _ in range(min(self._options.repeat, self._left)):
            moment = self._task.step(action)
            reward = reward + moment.reward
            self._left = self._left - 1
            if moment.last():
                break
        return self._shown(moment), reward, moment.last(), not self._left, {}

    def state(self) -> np.ndarray:
        """What the task shows without `pixels`."""
        return _flat(self._task.task.get_observation(self._task.physics))

    def _shown(self, moment: Any) -> np.ndarray:
        if not self._options.pixels:
            return _flat(moment.observation)
        return Camera.shared(self._name, self._data.model, self._options.camera, self._options.size).frame(self._data)


def _flat(parts: dict[str, Any]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts.values()], dtype=np.float32)


def make(recipe: Recipe) -> gymnasium.Env:
    with located("kwargs"):
        options = ControlOptions.parse(recipe.kwargs)
    env = Control(recipe.id.removeprefix("dmc/"), options)
    return FrameStackObservation(env, options.stack) if options.pixels else env
