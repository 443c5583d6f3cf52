"""What a run is made of: pure steps. A step's key covers all that its result depends on."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

from feint.base.digests import digest
from feint.base.errors import StepError
from feint.defenses import NamedDefense
from feint.learning.stage import Monitor
from feint.simulators.recipe import Recipe
from feint.suite.steps.user_code import UserCode
from feint.usercode.identity import Fingerprint
from feint.victims.policy import ActionMode, Policy

T = TypeVar("T")


def with_build(software: dict[str, str]) -> dict[str, str]:
    """Like the device, torch's build is no part of a key, in which every build of a version is written as the CPU's."""
    return {name: found.partition("+")[0] + "+cpu" if name == "torch" else found for name, found in software.items()}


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
    seconds: float | None = None
    """What it took to compute, if that is known."""


class FittedDefense(NamedTuple):
    """A defence, fitted if it learns."""

    defense: NamedDefense
    fitted: Artifact | None


@dataclass(frozen=True)
class PolicyRef:
    """Where a worker finds a policy."""

    digest: str
    source: "str | Artifact | PolicyRef"
    env: Recipe | None = None
    trusted: bool = False
    fitted_defense: FittedDefense | None = None
    """If given, `source` is the policy inside it."""
    content: str | None = None
    """The digest that its loader gives. A card's is its `digest`."""
    fingerprint: Fingerprint | None = None
    """If it runs code of the user's."""
    repeats: bool = True
    """Whether loading it again gives the same `content`."""
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    """For its loader. `digest` covers them."""

    @property
    def bare(self) -> "PolicyRef":
        """The policy without its defence."""
        return self.source if isinstance(self.source, PolicyRef) else self

    def behind(self, fitted_defense: FittedDefense | None) -> "PolicyRef":
        if fitted_defense is None:
            return self
        settings = {key: value for key, value in fitted_defense.defense.identity().items() if key != "adaptive"}
        own, content = (
            digest([x, settings, fitted_defense.fitted and fitted_defense.fitted.digest])
            for x in (self.digest, self.content)
        )
        return PolicyRef(own, self, fitted_defense=fitted_defense, content=content)

    def is_among(self, digests: Collection[str]) -> bool:
        """A stored attack may name the policies that it was fitted on by their `content`."""
        return self.digest in digests or self.content in digests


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
    worst: list[dict[str, Any]]
    """The worst episodes of the step's arena. Checkpoints keep them, so that a fit that resumes forgets none."""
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
    user_code: UserCode = field(default_factory=UserCode, kw_only=True)

    @cached_property
    def key(self) -> str:
        identity = self.identity()
        if "software" in identity:
            identity = identity | {"software": with_build(identity["software"])}
        return digest([self.kind, self.threads, identity])

    def fingerprints(self) -> list[Fingerprint]:
        """Of all the user's code that it runs."""
        policies = (ref.bare.fingerprint for ref in _policies_in(self))
        return [*self.user_code.fingerprints(), *filter(None, policies)]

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


def _policies_in(value: Any) -> Iterator[PolicyRef]:
    if isinstance(value, PolicyRef):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _policies_in(part)
    elif is_dataclass(value) and not isinstance(value, UserCode | type):
        yield from _policies_in(tuple(getattr(value, part.name) for part in fields(value)))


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
