"""The pure steps that a run is made of. A step's key covers all that its result depends on."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from feint.attacks import NamedAttack
from feint.attacks.fitted import Fitted
from feint.attacks.learned import Monitor
from feint.devices import device_name, on_host
from feint.digests import digest
from feint.envs import spaces_of
from feint.envs.recipe import Recipe
from feint.errors import StepError
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.blank import BlankFrames
from feint.rollout.episodes import play
from feint.rollout.stepper import Play, Stepper, Transition, units_of
from feint.rollout.targets import Target, TargetPolicy
from feint.shipped import here
from feint.threat import Threat
from feint.training.base import Training
from feint.victims.policy import ActionMode, Policy

T = TypeVar("T")


class Artifact(NamedTuple):
    """A step's files in the store."""

    path: str
    digest: str


class Damaged(StepError):
    """Artifacts are not what their steps stored. Those steps are withdrawn, so asking again makes them anew."""

    def __init__(self, message: str, keys: list[str]) -> None:
        super().__init__(message)
        self.keys = keys

    def __reduce__(self) -> tuple[Any, ...]:
        return Damaged, (str(self), self.keys)


class Stored(NamedTuple):
    result: dict[str, Any]
    artifact: Artifact | None = None


@dataclass(frozen=True)
class PolicyRef:
    """Where a worker finds a policy."""

    digest: str
    source: str | Artifact
    env: Recipe | None = None
    trusted: bool = False


class Followed(NamedTuple):
    """A target that is a policy."""

    policy: PolicyRef
    action_mode: ActionMode


Curves: TypeAlias = list[dict[str, float]]
"""Each point has an `update`, and the values logged at it."""


class Context(Monitor, Protocol):
    """What a worker lends to the step that it runs."""

    folder: Path
    """Empty at first. What the step leaves here is stored as its artifact."""
    curves: Curves
    """All that it has logged, before a resume too."""
    device: str
    """`cpu` or `cuda`."""

    def policy(self, ref: PolicyRef) -> Policy: ...

    def fetch(self, artifact: Artifact) -> Path:
        """A checked local copy, which lasts as long as the step."""

    def locate(self, artifacts: Iterable[Artifact]) -> list[Path]:
        """The same for large artifacts, which are read in place if the store is on a disk."""


@dataclass(frozen=True)
class Step(ABC):
    kind: ClassVar[str]
    bulky: ClassVar[bool] = False
    """Whether its artifact is too large to read each time that the step is looked up."""
    resumes: ClassVar[bool] = False
    """Whether it keeps checkpoints."""
    label: str
    threads: int
    software: dict[str, str]
    """Versions of the code, other than feint's, that can change its result."""

    @cached_property
    def key(self) -> str:
        return digest([self.kind, self.threads, self.identity()])

    @property
    def cpus(self) -> int:
        return self.threads

    @property
    def affinity(self) -> object:
        """Steps with the same affinity load the same things, so they are best given to the same worker."""
        return None

    @property
    def group(self) -> str:
        """The row of `feint plan` that counts it."""
        return self.label

    @property
    @abstractmethod
    def on_pixels(self) -> bool: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its settings, the content of its inputs, and the version of its method."""

    @abstractmethod
    def estimate(self) -> tuple[float, int]:
        """Seconds on one slow core and bytes in the store, roughly, at most."""

    @abstractmethod
    def run(self, context: Context) -> dict[str, Any]:
        """Returns what JSON can hold."""


class Executor(Protocol):
    async def run(self, step: Step) -> Stored:
        """From the store, or else computed. Raises `StepError`."""


async def all_of(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Waits for every one, then raises the first error in their order, so that a reason does not depend on timing."""
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if not isinstance(result, BaseException)]


@dataclass(frozen=True)
class Train(Step):
    kind: ClassVar[str] = "train"
    resumes: ClassVar[bool] = True
    training: Training

    @property
    def on_pixels(self) -> bool:
        return self.training.pixels

    @property
    def cpus(self) -> int:
        return self.threads + self.training.runners

    def identity(self) -> dict[str, Any]:
        return {"version": self.training.version, "software": self.software, **self.training.model_dump(mode="json")}

    def estimate(self) -> tuple[float, int]:
        pixels = self.training.pixels
        return 15 + self.training.steps * self.training.seconds_per_step[pixels], 14_000_000 if pixels else 100_000

    def run(self, context: Context) -> dict[str, Any]:
        from feint.training.trainer import train

        # RLlib moves its learner to the GPU by itself.
        with on_host():
            return train(self.training, context.folder, context, gpu=context.device == "cuda")


@dataclass(frozen=True)
class Evaluate(Step):
    """One batch of episodes."""

    kind: ClassVar[str] = "evaluate"
    version: ClassVar[int] = 1
    """Of the loop, the threat and the environments together."""
    victim: PolicyRef
    recipe: Recipe
    action_mode: Play
    threat: Threat | None
    substitutes: tuple[PolicyRef, ...]
    attack: NamedAttack
    max_steps: int
    seeds: range
    longest: int
    """A bound on an episode's length, for estimates of time alone."""
    fitted: Artifact | None = None
    """For an attack that learns. If it is loaded, the path is the user's folder."""
    pixels: bool = False
    target: Followed | Literal["worst"] | None = None

    @property
    def on_pixels(self) -> bool:
        return self.pixels

    @property
    def affinity(self) -> object:
        return self.victim.digest

    @property
    def group(self) -> str:
        return f"evaluate {self.attack.label}"

    def shard(self, seeds: range, label: str) -> "Evaluate":
        """Unlike `replace`, it keeps `setup`, which is most of what planning a shard would cost."""
        shard = object.__new__(Evaluate)
        vars(shard).update(vars(self), setup=self.setup, seeds=seeds, label=label)
        vars(shard).pop("key", None)
        return shard

    @cached_property
    def setup(self) -> dict[str, Any]:
        """What the shards of one cell share."""
        target = [self.target.policy.digest, self.target[1]] if isinstance(self.target, Followed) else self.target
        return {
            "version": self.version,
            "software": self.software,
            "victim": self.victim.digest,
            "env": self.recipe.identity(),
            "action_mode": self.action_mode,
            "threat": self.threat and self.threat.model_dump(mode="json"),
            "substitutes": [ref.digest for ref in self.substitutes],
            "attack": self.attack.identity(),
            "max_steps": self.max_steps,
            **({"fitted": self.fitted.digest} if self.fitted else {}),
            **({"target": target} if target else {}),
        }

    def identity(self) -> dict[str, Any]:
        return self.setup | {"seeds": [self.seeds.start, self.seeds.stop]}

    def estimate(self) -> tuple[float, int]:
        passes = self.attack.attack.passes * max(len(self.substitutes), 1)
        per_episode = 2.5e-3 + 2e-3 * passes if self.recipe.atari else 1e-4 + 1e-5 * passes
        return 0.2 + self.longest * (6e-4 * (1 + passes) + len(self.seeds) * per_episode), 1000 + 250 * len(self.seeds)

    def run(self, context: Context) -> dict[str, Any]:
        victim, substitutes = context.policy(self.victim), [context.policy(ref) for ref in self.substitutes]
        attacker: Attacker | None = self.attack.attack if self.threat else None
        models, arena = substitutes or [victim], None
        if self.threat:
            arena = Arena(models, self.recipe, self.threat, self.action_mode, self.max_steps, units_of(victim))
        if self.fitted and arena:
            attacker = self._fitted(self.fitted, context).attacker(arena)
        stepper = Stepper(
            victim,
            self.threat,
            substitutes=substitutes,
            recipe=self.recipe,
            action_mode=self.action_mode,
            surface=arena.surface if arena else None,
            spaces=arena.spaces if arena else None,
            max_steps=self.max_steps,
            target=self._target(context),
        )
        observations, _ = arena.spaces if arena else spaces_of(self.recipe)
        episodes = play(stepper, attacker, self.seeds, _Pace(self, context), BlankFrames(observations))
        return {"episodes": [episode | {"device": device_name()} for episode in episodes]}

    def _target(self, context: Context) -> Target:
        if isinstance(self.target, Followed):
            return TargetPolicy(context.policy(self.target.policy), self.target.action_mode)
        return self.target

    def _fitted(self, artifact: Artifact, context: Context) -> Fitted:
        fitted = Fitted(Path(here(artifact.path)) if self.attack.loads else context.fetch(artifact))
        if fitted.digest() != artifact.digest:
            raise StepError(f"{artifact.path} is not what it was when the run began; run again once it stays the same")
        return fitted


class _Pace:
    """Reports how far a shard has come, as if every running episode will last as long as it can."""

    def __init__(self, step: Evaluate, context: Context) -> None:
        self._step, self._context = step, context
        self._time = self._played = 0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        running = len(transition.episodes)
        self._time, self._played = self._time + 1, self._played + running
        self._context.report(self._played / (self._played + running * max(self._step.longest - self._time, 0)))
