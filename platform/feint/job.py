"""A suite, checked and tied to its folder and its store."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feint.errors import StepError, located
from feint.reporting.folder import RunFolder, file_name
from feint.reporting.records import record_of
from feint.runtime.connection import prepare_environment
from feint.runtime.pool import Planner, drive
from feint.runtime.store import Store
from feint.suite.drivers import Outcome, SuiteDriver
from feint.suite.files import build_suite, find_suite, read_suite, suite_text
from feint.suite.grid import Cell, cells_of
from feint.suite.schema import Suite
from feint.suite.steps import Artifact
from feint.suite.subjects import Subjects, check_subjects
from feint.suite.train_step import Train
from feint.temporary import temporary_folder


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
        if isinstance(source, Mapping):
            suite = build_suite({"name": "suite", **source}, overrides, Path.cwd(), preset)
            where: object = suite.name
        else:
            where = file = find_suite(source)
            suite = read_suite(file, overrides, preset)
        with located(where):
            subjects = check_subjects(suite)
            cells = cells_of(suite, subjects)
        folder = Path(out).expanduser() if out else Path("runs") / file_name(suite.name)
        return cls(suite, subjects, cells, RunFolder(folder), Store(str(store or folder / "store")))

    def plan(self) -> Planner:
        planner = Planner(self.store)
        drive(lambda: SuiteDriver(self.suite, planner).run(self.cells))
        return planner

    def save(self, outcomes: Sequence[Outcome]) -> None:
        """Write the cells into the run's folder, with each policy that the suite trained and each attack it fitted."""
        records = [record_of(outcome, self.suite.published) for outcome in outcomes]
        self.folder.save(self.suite.name, suite_text(self.suite), records)
        for role, subjects in self.subjects._asdict().items():
            for name, subject in subjects.items():
                stored = self.store.get(subject.origin) if isinstance(subject.origin, Train) else None
                if stored and stored.artifact:
                    self._copy(stored.artifact, f"{role}/{file_name(name)}", {})
        for outcome, record in zip(outcomes, records, strict=True):
            if outcome.fitted:
                self._copy(outcome.fitted, record["fitted"], {"training.json": list(outcome.training.values())})

    def _copy(self, artifact: Artifact, place: str, notes: Mapping[str, Any]) -> None:
        # Cells that needed a damaged artifact have failed, and say so.
        with suppress(StepError), temporary_folder() as files:
            self.store.fetch(artifact, files)
            for name, content in notes.items():
                (files / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
            self.folder.keep(place, files)
