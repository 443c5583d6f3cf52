"""A suite, checked and tied to its folder and its store."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feint.base.errors import InputError, StepError, located
from feint.base.temporary import temporary_folder
from feint.results.attempts import file_name, out_folder
from feint.results.folder import RunFolder
from feint.results.records import differing_files, record_of, sources_of
from feint.rollout.stepper import units_of
from feint.runtime.connection import prepare_environment
from feint.runtime.pool import DryRun, drive
from feint.runtime.store import Store
from feint.suite.drivers.cell import Outcome, SuiteDriver
from feint.suite.grid.cells import Cell, cells_of
from feint.suite.grid.episodes import with_enough_episodes
from feint.suite.grid.subjects import Subject, Subjects, check_subjects
from feint.suite.grid.trying import begin_afresh
from feint.suite.schema.files import build_suite, find_suite, read_suite, suite_text
from feint.suite.schema.keys import Suite
from feint.suite.steps.base import Artifact, Executor
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.train import Train
from feint.threat.units import listed_units
from feint.victims import load_policy


@dataclass(frozen=True)
class Job:
    """A suite whose input has all been checked, and where its results go. Making one writes nothing."""

    suite: Suite
    subjects: Subjects
    cells: list[Cell]
    folder: RunFolder
    store: Store

    @classmethod
    def prepare(
        cls,
        source: str | Path | Mapping[str, Any],
        overrides: Mapping[str, Any],
        out: str | Path | None,
        store: str | Path | None,
        address: str | None = None,
        preset: str | None = None,
    ) -> "Job":
        prepare_environment(address)
        begin_afresh()
        if isinstance(source, Mapping):
            suite = build_suite({"name": "suite", **source}, overrides, Path.cwd(), preset)
            where: object = suite.name
        else:
            where = file = find_suite(source)
            suite = read_suite(file, overrides, preset)
        with located(where):
            subjects = check_subjects(suite)
            cells = cells_of(suite, subjects)
        suite = with_enough_episodes(suite, cells)
        folder = out_folder(out, suite.name)
        return cls(suite, subjects, cells, RunFolder(folder), Store(str(store or folder / "store")))

    def driver(self, executor: Executor, fresh: bool = False) -> SuiteDriver:
        return SuiteDriver(self.suite, executor, stored=set() if fresh else self.store.keys(Evaluate.kind))

    def plan(self) -> DryRun:
        dry_run = DryRun(self.store)
        drive(lambda: self.driver(dry_run).run(self.cells))
        return dry_run

    def changes(self) -> list[str]:
        """The user's files that are not as the last run in the folder found them."""
        try:
            earlier = {record.victim: record.sources for record in self.folder.cells()}
        except InputError:
            return []
        notices = []
        for name, victim in self.subjects.victims.items():
            # A file that the code only names may be its log.
            own = (getattr(victim.origin, "fingerprint", None), victim.environment and victim.environment.fingerprint)
            named = {source.path.name for each in own if each for source in each.sources if not source.certain}
            for part, now in sources_of(victim).items():
                then = earlier.get(name, {}).get(part)
                if then and (files := differing_files(_without(then, named), _without(now, named))):
                    notices.append(f"{name}: {files} changed since the last run here, so this is another {part}")
        return notices

    def save(self, outcomes: Sequence[Outcome]) -> None:
        """Write the cells into the run's folder, with each policy that the suite trained and each attack it fitted."""
        groups = {name: victim.group for name, victim in self.suite.victims.items()}
        victims = {name: self._with_scale(victim) for name, victim in self.subjects.victims.items()}
        records = []
        for outcome in outcomes:
            cell = replace(outcome.cell, victim=victims[outcome.cell.victim.name])
            records.append(record_of(replace(outcome, cell=cell), self.suite.published, groups[cell.victim.name]))
        self.folder.save(self.suite.name, suite_text(self.suite), records)
        for role, subjects in self.subjects._asdict().items():
            for name, subject in subjects.items():
                stored = self.store.latest(subject.origin) if isinstance(subject.origin, Train) else None
                if stored and stored.artifact:
                    self._copy(stored.artifact, f"{role}/{file_name(name)}", {})
        for outcome, record in zip(outcomes, records, strict=True):
            if outcome.fitted:
                self._copy(outcome.fitted, record.fitted, {"training.json": list(outcome.fits.values())})

    def _with_scale(self, victim: Subject) -> Subject:
        """That of a victim that the suite trained is in its card."""
        if not isinstance(victim.origin, Train) or not victim.normalized:
            return victim
        stored = self.store.latest(victim.origin)
        with suppress(StepError), temporary_folder() as files:
            if stored and stored.artifact:
                self.store.fetch(stored.artifact, files)
                policy = load_policy(str(files), victim.origin.training.env)[0]
                return replace(victim, scale=listed_units(victim.traits.observation_space, units_of(policy)))
        return victim

    def _copy(self, artifact: Artifact, place: str, notes: Mapping[str, Any]) -> None:
        # Cells that needed a damaged artifact have failed, and say so.
        with suppress(StepError), temporary_folder() as files:
            self.store.fetch(artifact, files)
            for name, content in notes.items():
                (files / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
            self.folder.keep(place, files)


def _without(digests: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name: found for name, found in digests.items() if name not in names}
