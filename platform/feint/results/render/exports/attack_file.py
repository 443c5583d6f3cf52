"""An attack as `errors.json`, which the wrapper in `attacked.py` gives an environment without feint."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from feint.attacks.offset.pattern import Pattern
from feint.base.devices import to_host
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.stepper import Transition
from feint.simulators.echoes import Echo
from feint.simulators.spaces import numbering, space_tree
from feint.threat.channels.stale import Stale
from feint.threat.past import Copy

FORMAT = "feint errors 1"
ERRORS, WRAPPER = "errors.json", "attacked.py"
_MOST_NUMBERS = 20_000_000


class AttackFile:
    """The recorder of what one episode was delivered."""

    def __init__(self, episode: int, arena: Arena, attacker: Attacker) -> None:
        """`episode` is its place in the batch."""
        self._episode, self._arena = episode, arena
        self._paths = dict(zip(leaves(space_tree(arena.spaces[0])), _paths(space_tree(arena.spaces[0])), strict=True))
        self._pattern = attacker if isinstance(attacker, Pattern) and _is_affine(arena) else None
        self._steps: list[Any] = []

    @property
    def holds_for_any_seed(self) -> bool:
        """Whether it is a rule, and not the errors of one episode step by step."""
        return self._pattern is not None or self._arena.threat.is_constant

    def record(self, transition: Transition, attack_seconds: float) -> None:
        for row in np.flatnonzero(transition.episodes == self._episode).tolist():
            self._steps.append(self._delivered(transition, row))
            if len(self._steps) * self._arena.size > _MOST_NUMBERS:
                raise InputError(
                    f"--export: the episode's errors are over {_MOST_NUMBERS:,} numbers; audit a shorter one"
                )

    def _delivered(self, transition: Transition, row: int) -> Any:
        arena = self._arena
        if arena.threat.is_stale:
            ages = transition.perturbation
            return np.zeros(arena.size, int) if ages is None else ages[row].long().numpy(force=True)
        if arena.threat.channel == "action":
            chosen, played = (action[row].numpy() for action in (transition.greedy_clean, transition.action))
            if isinstance(arena.spaces[1], spaces.Box):
                return np.zeros(played.shape) if transition.perturbation is None else played.astype(float) - chosen
            return played.tolist() if transition.norm[row] else None
        clean, seen = leaves(transition.clean), leaves(transition.delivered)
        return {
            path: (seen[path][row].double() - clean[path][row]).nan_to_num().flatten().numpy(force=True)
            for path in arena.surface.paths
        }

    def content(self) -> dict[str, Any]:
        content = self._changes()
        channel = self._arena.channel
        if channel.past:
            content["kept"] = list(map(self._copy, channel.past.each_step))
            content["kept_at_first"] = list(map(self._copy, channel.past.at_first))
        if channel.feedback:
            content["echoes"] = list(map(self._echo, channel.feedback.echoes))
        return content

    def _copy(self, copy: Copy) -> dict[str, Any]:
        source = {"path": self._paths[copy.source], "features": copy.source_places.tolist()}
        return {"path": self._paths[copy.path], "features": copy.places.tolist(), "from": source}

    def _echo(self, echo: Echo) -> dict[str, Any]:
        path, places = next(item for item in numbering(self._arena.spaces[0]).items() if echo.place in item[1])
        where = {"path": self._paths[path], "features": [echo.place - int(places[0])]}
        curve = [number if math.isfinite(number) else None for number in echo.curve]
        return where | {"lag": echo.lag, "action": echo.source, "curve": curve}

    def _changes(self) -> dict[str, Any]:
        channel = self._arena.channel
        if isinstance(channel, Stale):
            return {"readings": list(self._ages(channel))}
        if self._arena.threat.channel == "observation":
            return {"readings": list(self._rule(self._pattern) if self._pattern else self._errors())}
        if isinstance(self._arena.spaces[1], spaces.Box):
            return {"readings": [], "action_errors": self._by_step(np.array(self._steps))}
        return {"readings": [], "replaced_actions": self._steps}

    def _by_step(self, values: np.ndarray) -> list[Any]:
        """A constant is given once, as it was where no range cut it short."""
        if self._arena.threat.is_constant:
            values = np.take_along_axis(values, np.abs(values).argmax(0)[None], 0)
        return values.tolist()

    def _ages(self, channel: Stale) -> Iterator[dict[str, Any]]:
        ages = np.array(self._steps)
        for path, owners in channel.owners.items():
            for place, name in enumerate(sorted(channel.threat.sensors or [""])):
                if features := np.flatnonzero(owners == place).tolist():
                    yield {
                        "sensor": name,
                        "path": self._paths[path],
                        "features": features,
                        "ages": self._by_step(ages[:, place]),
                    }

    def _sensors(self) -> Iterator[tuple[dict[str, Any], str, np.ndarray]]:
        """The opening of each one's entry, its leaf, and its places in a perturbation."""
        surface = self._arena.surface
        leaf_of, feature_of = surface.origins()
        groups = surface.sensors or dict.fromkeys([""], np.arange(len(leaf_of)))
        for name, places in groups.items():
            for path in dict.fromkeys(leaf_of[places].tolist()):
                own = places[leaf_of[places] == path]
                yield {"sensor": name, "path": self._paths[path], "features": feature_of[own].tolist()}, path, own

    def _errors(self) -> Iterator[dict[str, Any]]:
        for entry, path, _ in self._sensors():
            errors = np.array([step[path] for step in self._steps])
            if self._arena.surface.newest_frame:
                entry["features"] = list(range(errors.shape[1]))
            yield entry | {"errors": self._by_step(errors[:, entry["features"]])}

    def _rule(self, pattern: Pattern) -> Iterator[dict[str, Any]]:
        constant, slopes, scale = (part.numpy() for part in to_host((*pattern.affine(), self._arena.surface.scale)))
        bounds = self._arena.eps * scale
        for entry, _, own in self._sensors():
            if not slopes.any():
                yield entry | {"errors": [(constant.clip(-1, 1) * bounds)[own].tolist()]}
                continue
            rule = {"slopes": (slopes * bounds[:, None])[own].tolist(), "bounds": bounds[own].tolist()}
            yield entry | {
                "errors": [(constant * bounds)[own].tolist()],
                **rule,
                "stays_as_it_began": self._arena.threat.is_constant,
            }


def _is_affine(arena: Arena) -> bool:
    """Whether what an `offset` delivers is an affine function of one array, cut off at a box."""
    threat = arena.threat
    boxed = threat.channel == "observation" and threat.norm == "linf" and (threat.is_constant or not threat.change)
    return boxed and isinstance(arena.spaces[0], spaces.Box) and not arena.pixels


def _paths(tree: Tree) -> list[list[Any]]:
    """The keys that lead to each leaf."""
    if not isinstance(tree, dict | tuple):
        return [[]]
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [[key, *path] for key, branch in branches for path in _paths(branch)]


def check_free(folder: Path) -> None:
    """An earlier export may be overwritten, and nothing else."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / ERRORS).read_bytes())["format"] == FORMAT:
            return
    for name in (ERRORS, WRAPPER):
        if (folder / name).exists():
            raise InputError(f"--export: {folder / name} is not feint's, and would be lost; choose another folder")


def write(folder: Path, content: dict[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ERRORS).write_text(json.dumps({"format": FORMAT, **content}) + "\n", encoding="utf-8")
        (folder / WRAPPER).write_bytes(Path(__file__).with_name(WRAPPER).read_bytes())
    except OSError as error:
        raise InputError(f"--export: cannot write to {folder} ({error.strerror}); choose another") from None
