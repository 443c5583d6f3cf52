"""Plays a short stretch of a user's environment several ways, to learn what it does and what it is made of."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from feint.assumptions.batches import UNBATCHED, Batching, try_batches
from feint.base.digests import digest
from feint.base.errors import InputError, brief
from feint.base.origins import origin_of_module
from feint.base.trees import leaves
from feint.simulators import make_env
from feint.simulators.backends import batched_of
from feint.simulators.custom import Conformed, PrivateGenerators, is_learning, layers_of, own_registration, unfrozen
from feint.simulators.gym import function_of, script_of
from feint.simulators.random_play import Moment, episodes_at_random
from feint.simulators.recipe import Recipe
from feint.simulators.rewards import OwnRewards
from feint.simulators.spaces import outside, space_tree
from feint.simulators.team import Team
from feint.usercode.identity import Fingerprint, reads
from feint.usercode.identity.state import State
from feint.usercode.live import is_live
from feint.usercode.scripts import is_script

_STEPS, _SKETCHED_STEPS = 48, 12
_SEED, _OTHER_SEED = 0, 1
_SEED_AN_EPISODE = "draw from `self.np_random` after `super().reset(seed=seed)`"
_SEED_A_BATCH = "seed all that it draws, from the `seed` that its `reset` or its function is given"
_STATISTICS = re.compile(r"(?i)(^|[._])(rms|mean|var|variance|std|mu|sigma)($|[._])|normali[sz]")


@dataclass(frozen=True)
class TriedEnvironment:
    recipe: Recipe
    fingerprint: Fingerprint
    sketch: tuple[float, ...] = ()
    """A few numbers from its first steps, which another machine gives too but for rounding. Empty if they vary."""
    separate: bool = True
    """Whether several instances can play at once."""
    batching: Batching = UNBATCHED
    layers: tuple[str, ...] = ()
    """The names of its classes, innermost first."""
    registration: EnvSpec | None = None
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    draws_globally: bool = True
    """Whether it was seen to use a global random generator."""

    def edited(self) -> list[Path]:
        """The files that have changed since it was tried. One that it only names counts if it now plays otherwise."""
        changed = self.fingerprint.changed()
        if changed and not any(source.certain for source in changed):
            with make_env(self.recipe) as env:
                if not self.sketch or same_sketch(self.sketch, _sketch(_stretch(env))):
                    return []
        return [source.path for source in changed]


def same_sketch(first: Any, second: Any) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-3, atol=1e-4)


def try_environment(recipe: Recipe) -> TriedEnvironment:
    """Raises `InputError` for one that no result could be trusted on."""
    try:
        with reads.recording() as opened, ExitStack() as made:
            return _Trial(recipe, made, opened).result()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"playing it with random actions raised {brief(error)}") from error


class _Trial:
    def __init__(self, recipe: Recipe, made: ExitStack, opened: reads.Opened) -> None:
        self._recipe = recipe
        self._made = made
        self._opened = opened
        self._script = script_of(recipe) if is_script(recipe.id) else None
        self._notices: list[str] = []
        self._warnings: list[str] = []
        self._draws_globally = False

    def result(self) -> TriedEnvironment:
        env = self._make()
        if isinstance(env.unwrapped, Team) and env.unwrapped.missing():
            return TriedEnvironment(self._recipe, self._fingerprint([self._state(env)], None, ""))
        self._check_layers(env)
        first = _stretch(env)
        after_first = self._state(env)
        self._note_repairs(env, first)
        again = _stretch(env)
        changed = after_first.changed(self._state(env))
        backend = None if self._recipe.wrappers else batched_of(self._recipe)
        if backend:
            # Some allow one simulator in a process.
            _close(env)
        twin = self._make()
        repeats = _same(first, _stretch(twin))
        states = [after_first, self._state(twin)]
        if not _same(first, again):
            self._judge_memory(first, again, changed, repeats)
        batching = UNBATCHED
        if backend:
            _close(twin)
            batching = try_batches(backend, self._recipe.name)
            self._warnings += batching.warnings
        uncertainty = "" if repeats else "its episodes do not follow their seeds"
        if uncertainty:
            self._warnings.append(
                f"{self._recipe.name} plays differently on the same seed, so cells are not paired and a run cannot be "
                f"repeated; {_SEED_A_BATCH if backend else _SEED_AN_EPISODE}"
            )
        return TriedEnvironment(
            recipe=self._recipe,
            fingerprint=self._fingerprint(states, list(map(_digest, first)), uncertainty),
            sketch=_sketch(first) if repeats else (),
            separate=bool(backend) or self._are_separate(env, twin, first if repeats else None),
            batching=batching,
            layers=tuple(type(x).__name__ for x in layers_of(env) if not isinstance(x, Conformed | OwnRewards))[::-1],
            registration=self._registration(env),
            notices=tuple(self._notices),
            warnings=tuple(self._warnings),
            draws_globally=self._draws_globally,
        )

    def _are_separate(self, env: Conformed, twin: Conformed, repeated: list[Moment] | None) -> bool:
        if {*map(id, layers_of(env))} & {*map(id, layers_of(twin))}:
            return False
        return repeated is None or _same(repeated, _stretch(self._make(), beside=twin))

    def _registration(self, env: Conformed) -> EnvSpec | None:
        """A function from a notebook may make an id that was registered there. A file registers its own."""
        spec = env.unwrapped.spec if is_live(self._recipe.id) else None
        return own_registration(Recipe(id=spec.id) if spec else self._recipe)

    def _make(self) -> Conformed:
        env = make_env(self._recipe)
        assert isinstance(env, Conformed)
        self._made.callback(_close, env)
        return env

    def _state(self, env: Conformed) -> State:
        layers = list(layers_of(env.env))
        named = {type(layer).__name__: layer for layer in reversed(layers)}
        function = function_of(self._recipe) if self._recipe.is_function else None
        return State({**named, "layers": layers, "script": function, "kwargs": self._recipe.kwargs})

    def _fingerprint(self, states: list[State], behaviour: Any, uncertainty: str) -> Fingerprint:
        return Fingerprint.of(
            states, behaviour, self._opened, self._script, list(_named_modules(self._recipe)), uncertainty
        )

    def _check_layers(self, env: Conformed) -> None:
        for layer in layers_of(env):
            if is_learning(layer):
                raise unfrozen(f"its {type(layer).__name__} starts with no statistics and learns them as it plays")
            if type(layer).__name__ == "EpisodicLifeEnv":
                self._warnings.append("EpisodicLifeEnv ends an episode at each lost life, so a return is one life's")
        for name in env.frozen:
            self._notices.append(f"{name} was still learning, so its statistics are frozen; ε is in its units")
        if env.generators.position() != PrivateGenerators(0).position():
            self._draws_globally = True
            self._notices.append(
                f"{self._recipe.name} uses a global random generator when it is made, and every episode gets the "
                "same draws there; move into `reset` whatever should vary"
            )

    def _note_repairs(self, env: Conformed, played: list[Moment]) -> None:
        last_seed = _SEED + sum(moment.ended for moment in played[:-1])
        if env.generators.position() != PrivateGenerators(last_seed).position():
            self._draws_globally = True
            self._notices.append(
                f"{self._recipe.name} draws from a global random generator, so each episode gets its own, "
                "seeded with the episode's seed"
            )
        for given, declared in sorted(env.dtypes):
            self._notices.append(f"{self._recipe.name} gives {given} observations, which are cast to its {declared}")
        boxes = space_tree(env.observation_space)
        if stray := next(filter(None, (outside(boxes, moment.observation) for moment in played)), ""):
            self._warnings.append(f"{self._recipe.name} leaves its observation space, where {stray}; correct the Box")
        self._note_rewards(env, played)

    def _note_rewards(self, env: Conformed, played: list[Moment]) -> None:
        paying = env.env
        if not isinstance(paying, OwnRewards) or self._recipe.rewards == "wrapped":
            return
        wrappers = [layer for layer in layers_of(paying.env) if isinstance(layer, gymnasium.Wrapper)]
        suspects = [w for w in wrappers if isinstance(w, gymnasium.RewardWrapper) or "Reward" in type(w).__name__]
        suspects += [w for w in wrappers if "step" in vars(type(w)) and origin_of_module(w.__module__) != "library"]
        if not suspects and not paying.corrected:
            return
        names = ", ".join(dict.fromkeys(type(wrapper).__name__ for wrapper in suspects or wrappers))
        text = (
            f"returns are those of {type(env.unwrapped).__name__} itself, whatever {names} does to rewards; "
            "if a wrapper defines the task's reward, give the env `rewards: wrapped`"
        )
        pays_nothing = paying.corrected and not any(moment.reward for moment in played)
        (self._warnings if pays_nothing else self._notices).append(text)

    def _judge_memory(self, first: list[Moment], again: list[Moment], changed: list[str], repeats: bool) -> None:
        """One instance has played the same seed twice, and not alike."""
        same_task = [(m.reward, m.ended) for m in first] == [(m.reward, m.ended) for m in again]
        statistics = [path for path in changed if _STATISTICS.search(path)]
        if same_task and statistics:
            raise unfrozen(f"it seems to normalise observations, and {statistics[0]} goes on changing as it plays")
        if repeats:
            where = f" ({', '.join(changed[:3])})" if changed else ""
            self._warnings.append(
                f"{self._recipe.name} carries something over from one episode to the next{where}, and each test "
                "episode is the first of a new instance; set it anew in `reset`, or freeze it if it is a normaliser"
            )


def _close(env: gymnasium.Env) -> None:
    """Instances that share a simulator may each try to close it."""
    with suppress(Exception):
        env.close()


def _named_modules(recipe: Recipe) -> Iterator[Path]:
    """The user's modules that its id and its wrappers name, which may only register or export something else."""
    names = [] if recipe.is_function else [recipe.id.rpartition(":")[0]]
    names += [name.replace(":", ".").rpartition(".")[0] for wrapper in recipe.wrappers or () for name in wrapper]
    for name in names:
        if name and origin_of_module(name) == "own":
            with suppress(ImportError, ValueError):
                spec = find_spec(name)
                if spec and spec.origin and spec.origin.endswith(".py"):
                    yield Path(spec.origin).resolve()


def _stretch(env: gymnasium.Env, beside: gymnasium.Env | None = None) -> list[Moment]:
    """`beside` plays other episodes, step for step, as in a batch."""
    own = islice(episodes_at_random(env, _SEED), _STEPS)
    if beside is None:
        return list(own)
    played = []
    with suppress(Exception):
        for moment, _ in zip(own, episodes_at_random(beside, _OTHER_SEED), strict=False):
            played.append(moment)
    return played


def _digest(moment: Moment) -> str:
    arrays = [hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest() for leaf in leaves(moment.observation).values()]
    return digest([arrays, moment.reward, moment.ended])


def _same(first: list[Moment], second: list[Moment]) -> bool:
    return list(map(_digest, first)) == list(map(_digest, second))


def _sketch(played: list[Moment]) -> tuple[float, ...]:
    numbers = []
    for moment in played[:_SKETCHED_STEPS]:
        size = sum(float(np.abs(np.asarray(leaf, float)).sum()) for leaf in leaves(moment.observation).values())
        numbers += [size, moment.reward, moment.ended]
    return tuple(np.nan_to_num(numbers).tolist())
