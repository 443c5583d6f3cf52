"""The user's code that a step runs beside its policies, as it stood when the run began."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium

from feint.assumptions.environment import TriedEnvironment
from feint.base.errors import StepError
from feint.simulators.custom import shared_generators
from feint.usercode.identity import Fingerprint

POLICY_FILES: set[Path] = set()
"""Those that feint has loaded for this run."""


@dataclass(frozen=True)
class UserCode:
    environment: TriedEnvironment | None = None
    plug_ins: tuple[Fingerprint, ...] = ()
    policy_files: frozenset[Path] = field(default_factory=lambda: frozenset(POLICY_FILES))

    def register(self) -> None:
        """An id that only the driver's process knew becomes known in this one."""
        if self.environment and (spec := self.environment.registration):
            gymnasium.registry[spec.id] = spec

    def generators(self, seed: int) -> AbstractContextManager[None]:
        """For a step of very many episodes: they share the global generators, if they were seen not to use them."""
        return shared_generators(seed) if self.environment and not self.environment.draws_globally else nullcontext()

    def fingerprints(self) -> list[Fingerprint]:
        return [*self.plug_ins, *([self.environment.fingerprint] if self.environment else [])]

    def files(self) -> set[Path]:
        return {source.path for fingerprint in self.fingerprints() for source in fingerprint.sources}

    def edited(self) -> list[Path]:
        found = self.environment.edited() if self.environment else []
        return found + [source.path for own in self.plug_ins for source in own.changed() if source.certain]


def edited_error(what: object) -> StepError:
    return StepError(f"{what} is not what it was when the run began; run again once it stays the same")
