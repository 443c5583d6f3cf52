"""An episode as `model.mjb` and the arrays from which MuJoCo alone simulates it again."""

import copy
from typing import Any

import gymnasium
import mujoco
import numpy as np

from feint.simulators.mujoco_parts import mujoco_of

_START, _INPUTS = mujoco.mjtState.mjSTATE_INTEGRATION, mujoco.mjtState.mjSTATE_USER


class Logged(gymnasium.Wrapper):
    """Notes what its simulation is given at each of MuJoCo's own steps, of which one of its own may take many."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._log: dict[str, list[np.ndarray]] = {"inputs": [], "pushes": [], "time": [], "qpos": [], "qvel": []}

    def step(self, action: Any) -> Any:
        found = mujoco_of(self.env)
        if not found:
            return self.env.step(action)
        model, data = found
        began, own_callback, log = data.time, mujoco.get_mjcb_control(), self._log
        given, velocity, start = {}, data.qvel.copy(), _state(model, data, _START)

        def note(*simulation: Any) -> None:
            """Runge-Kutta also asks in between two steps, and the last call at a step's time is its own."""
            nonlocal velocity, start
            if own_callback:
                own_callback(*simulation)
            count = (data.time - began) / model.opt.timestep
            if simulation[1] is data and abs(count - round(count)) < 1e-3:
                given[round(count)] = _state(model, data, _INPUTS)
                if not round(count):
                    velocity, start = data.qvel.copy(), _state(model, data, _START)

        mujoco.set_mjcb_control(note)
        try:
            stepped = self.env.step(action)
        finally:
            mujoco.set_mjcb_control(own_callback)
        if not log["time"]:
            self.simulated, self._start = copy.copy(model), start
        push = velocity - log["qvel"][-1] if log["time"] else 0 * velocity
        for count in range(round((data.time - began) / model.opt.timestep)):
            # DeepMind Control sets its controls in the middle of its first step.
            log["inputs"].append(given.get(count, _state(model, data, _INPUTS)))
            log["pushes"].append(push * (count == 0))
        for name in ("time", "qpos", "qvel"):
            log[name].append(np.array(getattr(data, name)))
        return stepped

    @property
    def has_log(self) -> bool:
        return bool(self._log["inputs"])

    def arrays(self) -> dict[str, np.ndarray]:
        return {"start": self._start} | {name: np.array(rows) for name, rows in self._log.items()}

    def save_model(self, file: str) -> None:
        mujoco.mj_saveModel(self.simulated, file)

    def in_words(self) -> str:
        """What comes of the manual's script."""
        model, data = self.simulated, mujoco.MjData(self.simulated)
        mujoco.mj_setState(model, data, self._start, _START)
        for inputs, push in zip(self._log["inputs"], self._log["pushes"], strict=True):
            mujoco.mj_setState(model, data, inputs, _INPUTS)
            data.qvel += push
            mujoco.mj_step(model, data)
        if np.allclose(data.qpos, self._log["qpos"][-1], rtol=0, atol=1e-6):
            return f"Plain MuJoCo {mujoco.__version__} simulates it again from these, and ends in the same state."
        return "Plain MuJoCo drifts from it, since the environment does more than set inputs; show its `qpos` instead."


def _state(model: Any, data: Any, parts: Any) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(model, parts))
    mujoco.mj_getState(model, data, state, parts)
    return state
