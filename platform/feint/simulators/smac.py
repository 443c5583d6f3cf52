"""The StarCraft Multi-Agent Challenge, through oxwhirl's package."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from feint.base.errors import InputError, StepError
from feint.simulators.old_protobuf import load_messages
from feint.simulators.recipe import Recipe
from feint.simulators.team import WON, Team

_PACKAGE = (
    "SMAC needs oxwhirl's package, and not PyPI's `smac`, which is an optimiser; in feint's folder, run "
    "pip install '.[smac]' && pip install --no-deps pysc2 git+https://github.com/oxwhirl/smac"
)
_GAME = (
    "SMAC needs StarCraft II and its maps; install them as https://github.com/oxwhirl/smac says and set SC2PATH, "
    "or use smax/MAP, which needs no game"
)
_MESSAGES = "s2clientprotocol"
_INSTALLS = ("~/StarCraftII", "/Applications/StarCraft II", "C:/Program Files (x86)/StarCraft II")
SIZES = {"2s3z": {"n_agents": 5, "obs_shape": 80, "state_shape": 120, "n_actions": 11, "episode_limit": 120}}
"""With default arguments. They let a suite on the paper's map be planned on a machine without the package."""


def make(recipe: Recipe) -> gymnasium.Env:
    return Smac(recipe.id.partition("/")[2], recipe.kwargs)


def _has_package() -> bool:
    found = importlib.util.find_spec("smac")
    return any((Path(folder) / "env").is_dir() for folder in (found and found.submodule_search_locations) or ())


class Smac(Team):
    """A seed acts only when the game is launched, so each seeded reset launches it anew."""

    def __init__(self, name: str, keywords: dict[str, Any]) -> None:
        self._name = name
        self._keywords = keywords
        self._game: Any = None
        sizes = SIZES[name] if name in SIZES and not keywords else self._new_game(None).get_env_info()
        count = sizes["n_agents"]
        self.limit = sizes["episode_limit"]
        seen = spaces.Box(-1, 1, (count, sizes["obs_shape"]))
        actions = spaces.MultiDiscrete([sizes["n_actions"]] * count)
        super().__init__([f"ally_{index}" for index in range(count)], seen, actions, sizes["state_shape"])

    def missing(self) -> str:
        folders = [os.environ["SC2PATH"]] if "SC2PATH" in os.environ else _INSTALLS
        installed = any((Path(folder).expanduser() / "Maps" / "SMAC_Maps").is_dir() for folder in folders)
        present = {_GAME: installed, _PACKAGE: _has_package()}
        return "; ".join(remedy for remedy, there in present.items() if not there)

    def _new_game(self, seed: int | None) -> Any:
        if not _has_package():
            raise InputError(_PACKAGE)
        try:
            if importlib.util.find_spec(_MESSAGES):
                load_messages(_MESSAGES)
            from smac.env import StarCraft2Env
        except ImportError as error:
            raise InputError(f"{error}. {_PACKAGE}") from error
        return StarCraft2Env(map_name=self._name, seed=seed, **self._keywords)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if seed is not None or self._game is None:
            if lacking := self.missing():
                raise InputError(lacking)
            self.close()
            self._game = self._new_game(seed)
        self._game.reset()
        self._time = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        reward, over, info = self._game.step(list(action))
        if WON not in info:
            raise StepError("StarCraft II crashed, and a cut-off battle is no result; run again")
        self._time += 1
        observation = self._observe()
        timed_out = over and not info[WON] and self._time == self.limit and info["dead_allies"] < len(action)
        return observation, float(reward), over and not timed_out, timed_out, {WON: info[WON]}

    def state(self) -> np.ndarray:
        return np.asarray(self._game.get_state(), np.float32)

    def close(self) -> None:
        if self._game is not None:
            self._game.close()
            self._game = None

    def _observe(self) -> Any:
        """Action 0 is the no-op, which only the dead may take."""
        legal = np.array(self._game.get_avail_actions())
        return self._observation(self._game.get_obs(), legal[:, 0] == 0, legal)
