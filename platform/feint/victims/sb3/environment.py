"""Rebuilds the environment that a zip was trained in, as far as its files and its spaces tell."""

import importlib
import re
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from feint.base.errors import InputError, brief, located
from feint.base.settings import listed
from feint.base.trees import leaves
from feint.simulators import make_env, spaces_of
from feint.simulators.contact_forces import with_forces_as_trained
from feint.simulators.custom import own_registration
from feint.simulators.recipe import AtariRecipe, Recipe, dropped_arguments, in_ale, is_atari, other_body
from feint.simulators.retired import successor
from feint.simulators.spaces import MASK, is_image, space_tree
from feint.simulators.wrappers import stack_axis
from feint.victims.inspection import misfit
from feint.victims.policy import Normalizer
from feint.victims.sb3.archive import Archive
from feint.victims.sb3.sidecars import CONFIG, Sidecars

_MOVED = {
    r"^.*\.TimeFeatureWrapper$": "time_feature",
    r"^utils\.wrappers\.": "rl_zoo3.wrappers.",
    r"^gym\.": "gymnasium.",
}
_DROPPED = ("Monitor", "VecMonitor", "VecCheckNan", "VecTransposeImage")


def channels_first(box: Any) -> tuple[int, ...]:
    """The shape in which the library shows it to a network."""
    last = is_image(box) and len(box.shape) == 3 and stack_axis(box) == -1
    return (box.shape[-1], *box.shape[:-1]) if last else box.shape


class TrainingEnvironment:
    """A recipe, and the normaliser as it applies to that recipe's observations."""

    def __init__(self, archive: Archive, sidecars: Sidecars, given: Recipe | None, masked: bool) -> None:
        self._archive = archive
        self._sidecars = sidecars
        self.notices: list[str] = []
        self.normalizer = sidecars.normalizer
        with located(CONFIG):
            wrappers, vector_wrappers = (
                _wrappers(sidecars.config.get(key)) for key in ("env_wrapper", "vec_env_wrapper")
            )
        for name in vector_wrappers.keys() - {"VecFrameStack"}:
            raise InputError(f"feint cannot redo its {name}; write the policy as file.py:function")
        self._stacks = bool(sidecars.config.get("frame_stack") or vector_wrappers)
        own = Recipe.parse({"id": sidecars.env_id or (given.id if given else self._id_in_name())})
        if (given or own).atari:
            self.recipe = self._atari(own, wrappers, given)
            return
        zoo_wrappers = [{name: arguments} for name, arguments in wrappers.values()] or None
        name = own.id if given and given.id != own.id else _with_package(own.id, sidecars.packages)
        own = Recipe.parse({"id": name, "kwargs": sidecars.env_kwargs or {}, "wrappers": zoo_wrappers})
        if given and given.id == sidecars.env_id:
            given = given.model_copy(update={"id": name})
        recipe = own.current().overridden_by(given)
        recipe = with_forces_as_trained(recipe, self.normalizer.mean.get("") if self.normalizer else None)
        self.notices += dropped_arguments(own.kwargs, recipe) + other_body(own, recipe)
        self.normalizer = self.normalizer and _in_order_of(recipe, self.normalizer)
        self.recipe = self._stacked(recipe)
        self._check_spaces()
        if masked:
            self.recipe = self.recipe.wrapped("action_mask")

    def _id_in_name(self) -> str:
        """The Zoo names a zip `Hopper-v4`, and the hub `ppo-Hopper-v4`."""
        stem = self._archive.path.stem
        for name in (stem, stem.partition("-")[2]):
            if name in gymnasium.registry or successor(name) or is_atari(name):
                self.notices.append(f"the environment {name} is taken from the file's name")
                return name
        raise InputError("a zip does not name its environment, and no args.yml is beside it; give `env` (--env)")

    def _stacked(self, recipe: Recipe) -> Recipe:
        """`VecFrameStack` shows in the shapes. It starts with zeros: the mean, if the normaliser came first."""
        frames = leaves(space_tree(spaces_of(recipe)[0]))
        saved = leaves(space_tree(self._archive.spaces[0]))
        if frames.keys() != saved.keys() or not all(isinstance(box, spaces.Box) for box in frames.values()):
            return recipe
        size, *others = {saved[path].low.size / box.low.size for path, box in frames.items()}
        if others or size == 1 or not size.is_integer() or (self._sidecars.config and not self._stacks):
            return recipe
        if not self._stacks:
            self.notices.append(f"it takes {size:.0f} observations at once, so they are stacked as by VecFrameStack")
        stats = self.normalizer
        if stats is None or any(mean.shape != frames[path].shape for path, mean in stats.mean.items()):
            return recipe.wrapped("frame_stack", size=int(size))
        fill = {path: stats.mean[path].tolist() if path in stats.mean else 0 for path in frames}
        self.normalizer = stats.rearranged(
            lambda part: {path: torch.cat([x] * int(size), stack_axis(frames[path])) for path, x in part.items()}
        )
        return recipe.wrapped("frame_stack", size=int(size), fill=fill.get("", fill))

    def _check_spaces(self) -> None:
        recipe, (observations, actions) = self.recipe, self._archive.spaces
        saved = {path: space.shape for path, space in leaves(space_tree(observations)).items()}
        seen, played = spaces_of(recipe)
        found = leaves(space_tree(seen))
        if any(MASK in wrapper for wrapper in recipe.wrappers or ()):
            raise InputError("feint adds the `action_mask` wrapper to a maskable policy by itself; leave it out")
        if saved.keys() != found.keys() or any(
            saved[key] not in (box.shape, channels_first(box)) for key, box in found.items()
        ):
            own, here = (shapes.get("", shapes) for shapes in (saved, {key: box.shape for key, box in found.items()}))
            raise misfit(recipe, f"it takes observations of shape {own}, not {here}", self._remedy(here))
        if isinstance(actions, spaces.MultiBinary):
            raise InputError("feint plays Discrete, MultiDiscrete and Box actions, and not MultiBinary ones")
        if isinstance(actions, spaces.Box) and not (
            isinstance(played, spaces.Box)
            and actions.shape == played.shape
            and np.allclose([actions.low, actions.high], [played.low, played.high])
        ):
            raise misfit(recipe, f"it was trained on the actions {actions}, not {played}")
        for path, mean in (self.normalizer.mean if self.normalizer else {}).items():
            if path not in found or mean.shape != found[path].shape:
                raise InputError("its VecNormalize statistics are of other observations; put its own beside it")

    def _remedy(self, here: Any) -> str:
        """On MuJoCo 2, Ant-v3's 84 contact forces were always zero. Its successor leaves them out."""
        mean = self.normalizer.mean.get("") if self.normalizer else None
        if mean is None or mean.ndim != 1 or len(mean) <= here[0] or mean[here[0] :].any():
            return "give the `env` that it was trained in, with its `wrappers`"
        padded = f"{{id: {self.recipe.id}, wrappers: [{{pad_zeros: {{size: {len(mean)}}}}}]}}"
        return f"the last {len(mean) - here[0]} were always zero in training, so add them: --env '{padded}'"

    def _atari(self, own: Recipe, wrappers: dict[str, Any], given: Recipe | None) -> Recipe:
        """That of `AtariWrapper` and `VecFrameStack`, except where `given` states otherwise."""
        options = wrappers.pop("AtariWrapper", (None, {}))[1]
        if wrappers or self.normalizer or not is_image(self._archive.spaces[0]):
            raise InputError("on Atari feint redoes AtariWrapper and VecFrameStack alone; use file.py:function")
        shape = channels_first(self._archive.spaces[0])
        game = (given or own).id.rpartition(":")[2]
        game = re.sub(r"^(\w+)NoFrameskip-v\d$", r"ALE/\1-v5", game)
        with make_env(Recipe.parse(in_ale(game))) as env:
            fires = "FIRE" in env.get_wrapper_attr("get_action_meanings")()
        base = gymnasium.spec(in_ale(own.id.rpartition(":")[2])).kwargs | (self._sidecars.env_kwargs or {})
        inner = base["frameskip"] if self._sidecars.config else 1
        if not isinstance(inner, int):
            raise InputError(f"{own.id} skips a random number of frames, which feint does not; use NoFrameskip or -v5")
        outer = options.get("frame_skip", 4)
        atari = {
            "pipeline": "sb3",
            "frame_skip": inner * outer,
            "max_pool": 2 if inner == 1 < outer else 1,
            "noop_max": options.get("noop_max", 30),
            "sticky_probability": options.get("action_repeat_probability") or base["repeat_action_probability"],
            "action_set": "full" if base["full_action_space"] else "minimal",
            "fire_on_reset": (1, 2) if fires else (),
            "fire_on_life_loss": ((0, 1, 2) if fires else (0,)) if options.get("terminal_on_life_loss", True) else (),
            "resize": shape[1:],
            "stack": shape[0],
            "padding": 0,
        }
        if not self._sidecars.config:
            self.notices.append("with no config.yml, AtariWrapper's defaults are assumed; `feint check` shows them")
        elif inner > 1 and outer > 1:
            self.notices.append(f"it was trained with frames skipped twice, so an action lasts {inner * outer} of them")
        made = Recipe(id=in_ale(game), atari=AtariRecipe.parse(atari), family="atari", trained_on=own.id)
        return made.overridden_by(given).model_copy(update={"id": game})


def _with_package(env_id: str, packages: list[str]) -> str:
    """As `package:Name-v0`, if one of the Zoo's `gym_packages` registers it, so that any worker can make it."""
    if not packages or ":" in env_id or (env_id in gymnasium.registry and not own_registration(Recipe(id=env_id))):
        return env_id
    for package in packages:
        known = env_id in gymnasium.registry
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InputError(
                f"its `gym_packages` name {package}, which does not import ({brief(error)}); install it or put it on "
                f"PYTHONPATH, or give `env` as package:{env_id} or file.py:function"
            ) from error
        if env_id in gymnasium.registry and not known:
            return f"{package}:{env_id}"
    if env_id not in gymnasium.registry:
        return env_id
    entry = gymnasium.registry[env_id].entry_point
    home = (entry if isinstance(entry, str) else entry.__module__).partition(":")[0].partition(".")[0]
    return f"{next((name for name in packages if name.partition('.')[0] == home), packages[0])}:{env_id}"


def _in_order_of(recipe: Recipe, stats: Normalizer) -> Normalizer:
    """Outside `VecTransposeImage`, the statistics of an image have their channels first."""
    boxes = leaves(space_tree(spaces_of(recipe)[0]))

    def ordered(path: str, values: torch.Tensor) -> torch.Tensor:
        box = boxes.get(path)
        if box is None or not is_image(box) or values.ndim != 3 or channels_first(box) == box.shape:
            return values
        return values.movedim(0, -1) if values.shape[1:] == box.shape[:2] != values.shape[:2] else values

    return stats.rearranged(lambda part: {path: ordered(path, x) for path, x in part.items()})


def _wrappers(written: Any) -> dict[str, tuple[str, Any]]:
    """By class name: where each is found now, and its arguments."""
    found = {}
    for item in [] if written is None else listed(written):
        ((path, arguments),) = item.items() if isinstance(item, dict) else [(item, None)]
        name = path.rpartition(".")[2]
        for old, new in _MOVED.items():
            path = re.sub(old, new, path)
        if name not in _DROPPED:
            found[name] = (path, arguments or {})
    return found
