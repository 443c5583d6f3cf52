"""What a recipe may put round an environment."""

import pkgutil
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from feint.base.errors import InputError, brief, located, unknown
from feint.base.trees import Tree, tree_map
from feint.simulators.masks import allowed_by, declared_masks
from feint.simulators.spaces import MASK, is_image, space_tree

OBSERVATION = "observation"


def stack_axis(space: gymnasium.Space) -> int:
    """The first for an image whose channels come first, and else the last."""
    return 0 if is_image(space) and space.shape and len(space.shape) == 3 and np.argmin(space.shape) == 0 else -1


class FrameStack(gymnasium.ObservationWrapper):
    """The last `size` observations side by side, oldest first. `fill` stands for those before the reset."""

    def __init__(self, env: gymnasium.Env, size: int, fill: Any = 0) -> None:
        super().__init__(env)
        if not isinstance(size, int) or not 1 <= size <= 1024:
            raise InputError(f"`size` is a whole number from 1 to 1024, not {size!r}")
        self._boxes = boxes = space_tree(env.observation_space)
        fills = fill if isinstance(fill, Mapping) else tree_map(lambda _: fill, boxes)
        self._before = [tree_map(lambda box, value: np.full(box.shape, value, box.dtype), boxes, fills)] * size
        self._frames: deque[Tree] = deque(maxlen=size)

        def stacked(box: spaces.Box) -> spaces.Box:
            low, high = (np.concatenate([bound] * size, stack_axis(box)) for bound in (box.low, box.high))
            return spaces.Box(low, high, dtype=box.low.dtype.type)

        whole = tree_map(stacked, boxes)
        self.observation_space = spaces.Dict(list(whole.items())) if isinstance(whole, dict) else whole

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        self._frames.extend(self._before)
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Tree) -> Tree:
        self._frames.append(tree_map(lambda box, leaf: np.array(leaf, box.dtype), self._boxes, observation))
        return tree_map(lambda box, *frames: np.concatenate(frames, stack_axis(box)), self._boxes, *self._frames)


def pad_zeros(env: gymnasium.Env, size: int, keep: int | None = None) -> gymnasium.Env:
    """Zeros after a vector, or after its first `keep` numbers, up to `size` numbers."""
    box = env.observation_space
    if not isinstance(box, spaces.Box) or len(box.shape) != 1 or not box.shape[0] <= size <= 1_000_000:
        raise InputError(f"it lengthens a vector, and cannot take {box} to {size} numbers")
    padding = (0, size - len(box.low[:keep]))
    low = np.pad(box.low[:keep], padding, constant_values=-np.inf)
    high = np.pad(box.high[:keep], padding, constant_values=np.inf)
    return TransformObservation(
        env, lambda vector: np.pad(vector[:keep], padding), spaces.Box(low, high, dtype=low.dtype.type)
    )


class ActionMask(gymnasium.Wrapper):
    """Puts the mask that the environment gives, by a method or in its `info`, beside each observation."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        mask = spaces.MultiBinary(spaces.flatdim(env.action_space))
        self.observation_space = spaces.Dict([(OBSERVATION, env.observation_space), (MASK, mask)])
        self._legal = np.ones(mask.shape, np.int8)
        self._has_method = env.has_wrapper_attr("action_masks")
        if not self._has_method and self._declared(env.reset(seed=0)[1]) is None:
            raise InputError(
                "the environment has no `action_masks` method, and no mask in its `info`; give one that has as `env` "
                "(--env file.py:make)"
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict]:
        seen, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(seen, info), info

    def step(self, action: Any) -> tuple[Tree, Any, bool, bool, dict]:
        seen, reward, terminated, truncated, info = self.env.step(action)
        return self._with_mask(seen, info), reward, terminated, truncated, info

    def _with_mask(self, seen: Tree, info: dict[str, Any]) -> Tree:
        """An episode's last step may give none."""
        legal = self.env.get_wrapper_attr("action_masks")() if self._has_method else self._declared(info)
        if legal is not None:
            self._legal = np.array(legal, np.int8).ravel()
        return {OBSERVATION: seen, MASK: self._legal.copy()}

    def _declared(self, info: dict[str, Any]) -> np.ndarray | None:
        masks = declared_masks(self.env, info).items()
        return next((allowed_by(name, flags) for name, flags in masks if flags.size == self._legal.size), None)


BUILT_IN = {
    "frame_stack": "feint.simulators.wrappers:FrameStack",
    "pad_zeros": "feint.simulators.wrappers:pad_zeros",
    "action_mask": "feint.simulators.wrappers:ActionMask",
    "time_feature": "sb3_contrib.common.wrappers:TimeFeatureWrapper",
}


def _find(name: str) -> Callable[..., gymnasium.Env]:
    if "." not in name and name not in BUILT_IN:
        raise InputError(f"{unknown('wrapper', name, BUILT_IN)} Any other is written package.module.Class")
    try:
        return pkgutil.resolve_name(BUILT_IN.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        package = BUILT_IN.get(name, name).partition(".")[0]
        raise InputError(f"does not import ({brief(error)}); install {package}, or put it on PYTHONPATH") from error


def wrap(env: gymnasium.Env, wrappers: Sequence[Mapping[str, Mapping[str, Any]]]) -> gymnasium.Env:
    for wrapper in wrappers:
        ((name, arguments),) = wrapper.items()
        with located(f"the wrapper {name}"):
            env = _find(name)(env, **arguments)
    return env
