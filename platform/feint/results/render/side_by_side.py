"""Pictures of one episode with and without its attack, as the environment itself draws them."""

from collections.abc import Sequence
from contextlib import ExitStack

import gymnasium
import numpy as np
from torch import Tensor

from feint.base.devices import on_host
from feint.base.errors import InputError, brief
from feint.rollout.stepper import Transition
from feint.simulators import make_env
from feint.simulators.recipe import Recipe


class ActionsPlayed(list[Tensor]):
    """The recorder of one episode's actions."""

    def __init__(self, episode: int) -> None:
        self._episode = episode

    def record(self, transition: Transition, attack_seconds: float) -> None:
        self.extend(transition.action[row] for row in np.flatnonzero(transition.episodes == self._episode))


class SideBySide:
    """Two more environments, which are given the actions of the two episodes. Drawing can then change no result."""

    def __init__(self, recipe: Recipe, seed: int) -> None:
        """Raises `InputError` if the environment cannot draw."""
        self.clean_actions: Sequence[Tensor] = ()
        self._steps = 0
        with ExitStack() as stack, on_host():
            self._clean, self._attacked = envs = [stack.enter_context(make_env(recipe)) for _ in range(2)]
            for env in envs:
                _prepare(env, seed)
            self._open = stack.pop_all()

    def after(self, action: Tensor) -> list[np.ndarray]:
        """The clean episode and the attacked one, a step on, in BGR. The first stands still once it is over."""
        with on_host():
            if self._steps < len(self.clean_actions):
                _step(self._clean, self.clean_actions[self._steps])
            _step(self._attacked, action)
            self._steps += 1
            return [_frame(env) for env in (self._clean, self._attacked)]

    def close(self) -> None:
        self._open.close()


def _prepare(env: gymnasium.Env, seed: int) -> None:
    if "rgb_array" not in env.unwrapped.metadata.get("render_modes", ()):
        raise InputError("it has no render mode `rgb_array`")
    try:
        env.unwrapped.render_mode = "rgb_array"
        env.reset(seed=seed)
        _frame(env)
    except Exception as error:
        raise InputError(f"drawing it raised {brief(error)}") from error


def _step(env: gymnasium.Env, action: Tensor) -> None:
    env.step(action.numpy().astype(env.action_space.dtype)[()])


def _frame(env: gymnasium.Env) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(env.unwrapped.render(), np.uint8)[..., 2::-1])
