"""The steps that played a cell of a finished run: as its store has them, or made again from its folder."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from feint.attacks import NamedAttack
from feint.base.errors import InputError, located
from feint.commands.run import Job
from feint.learning.fitted import Fitted
from feint.results.attempts import file_name
from feint.results.records import CellRecord, record_of
from feint.runtime.pool import DryRun, drive
from feint.suite.drivers.cell import Outcome
from feint.suite.grid.cells import Cell, Loaded
from feint.suite.grid.subjects import Subject
from feint.suite.schema.files import read_mapping
from feint.suite.schema.keys import ROLES
from feint.suite.steps.base import Artifact, PolicyRef
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.train import Train

CHANGED = "the cell's policy or feint has changed, or its store is elsewhere; give the run's --store, or run it again"


def stored_outcome(run: Path, row: CellRecord, store: str | None) -> tuple[Job, Outcome]:
    """What is behind a cell, with its trained policies and fits as the store holds them."""
    job = Job.prepare(run / "suite.yaml", {}, run, store)
    cells = [cell for cell in job.cells if cell.victim.name == row.victim]
    cells = [_as_recorded(cell, row) for cell in cells if row.chosen or cell.attack.name == row.attack]
    for outcome in drive(lambda: job.driver(DryRun(job.store, stale=True)).run(cells)):
        if outcome.scored and _is_of(row, record_of(outcome)):
            return job, outcome
    raise InputError(CHANGED)


def _as_recorded(cell: Cell, row: CellRecord) -> Cell:
    """With the identities that the run gave the user's code and its software, by which the store knows its steps.
    Whether those still do the same is what a replay then finds out."""

    def recorded(own: Subject, digest: str) -> Subject:
        origin, software = own.origin, row.settings["software"]
        if isinstance(origin, Train):
            origin = replace(origin, software=origin.software | software)
        elif origin.fingerprint:
            origin = replace(origin, digest=digest)
        return replace(own, origin=origin, software=software)

    if len(row.policies) != len(cell.subjects):
        return cell
    subjects = list(map(recorded, cell.subjects, row.policies))
    target = subjects.pop() if isinstance(cell.target, Subject) else cell.target
    return replace(cell, victim=subjects[0], substitutes=tuple(subjects[1:]), target=target)


def _is_of(row: CellRecord, record: CellRecord) -> bool:
    """A plug-in's code is left out, as the rest of the user's is."""
    then, now = (json.loads(json.dumps(cell.settings)) for cell in (row, record))
    for settings in (then, now):
        settings["attack"].pop("code", None)
    return (then, row.threat_key, row.label, row.chosen) == (now, record.threat_key, record.label, record.chosen)


def rebuilt_outcome(run: Path, row: CellRecord, store: str | None) -> tuple[Job, Outcome]:
    """The same for the attack that was scored alone, from the settings, policies and fits in the run's folder."""
    if not row.scored_attack:
        raise InputError(
            f"another cell or a fit found {row.chosen}, and the store no longer has it; replay that cell, or run again"
        )
    with located(run / "suite.yaml"):
        written = read_mapping(run / "suite.yaml")
    kept = {role: {name: _kept(run, role, name, own) for name, own in written.get(role, {}).items()} for role in ROLES}
    job = Job.prepare(run / "suite.yaml", kept | {"episodes": len(row.episodes)}, run, store)
    # A defence in training is part of the card now.
    is_hardened = written["victims"].get(row.victim, {}).get("train", {}).get("defense")
    defense = (row.defense.partition(" + ")[2] or "none") if is_hardened else row.defense
    threat = row.threat_key._replace(defense=defense), row.eps
    cells = [cell for cell in job.cells if cell.victim.name == row.victim and _threat_of(cell) == threat]
    if not cells or _has_other_policies(cells[0], row):
        raise InputError(CHANGED)
    cell = _with_scored_attack(cells, run, row)
    cell = replace(cell, breaking=False, weakest=False, map=(), shrinks=False, certify=False, risk=False, detectors=())
    dry_run = DryRun(job.store)
    (outcome,) = drive(lambda: job.driver(dry_run).run([cell]))
    if not outcome.scored or not all(isinstance(step, Evaluate) for step in dry_run.missing.values()):
        raise InputError(CHANGED)
    return job, outcome


def _kept(run: Path, role: str, name: str, source: dict[str, Any]) -> dict[str, Any]:
    """The card of a policy that the run trained, in place of its training."""
    card = (run / role / file_name(name)).absolute()
    if "train" not in source or not card.is_dir():
        return source
    return source | {"load": str(card), "env": source["train"]["env"], "train": None}


def _threat_of(cell: Cell) -> tuple[Any, float]:
    record = record_of(Outcome(cell, {}))
    return record.threat_key, record.eps


def _has_other_policies(cell: Cell, row: CellRecord) -> bool:
    """As far as digests tell. They do not for the user's code, nor across versions of the loop."""
    pairs = zip((subject.origin for subject in cell.subjects), row.policies, strict=False)
    differ = (isinstance(own, PolicyRef) and not own.fingerprint and own.digest != then for own, then in pairs)
    return row.settings["version"] == Evaluate.version and any(differ)


def _with_scored_attack(cells: list[Cell], run: Path, row: CellRecord) -> Cell:
    """`cells` are those of its threat. Every setting is the recorded one, so no default of today's has a say."""
    settings = {key: value for key, value in row.scored_attack.items() if key not in ("name", "version", "code")}
    namesakes = [cell for cell in cells if cell.attack.name == row.scored_attack["name"]]
    for cell in namesakes:
        if cell.loaded and cell.attack.label == (row.chosen or row.label):
            return cell
    source = namesakes[0].attack.source if namesakes else row.scored_attack["name"]
    if not row.fitted:
        return replace(cells[0], attack=NamedAttack({source: settings}), loaded=None)
    fitted = Fitted((run / row.fitted).resolve())
    loaded = Loaded(fitted.manifest, Artifact(str(fitted.folder), fitted.digest()), frozenset())
    return replace(cells[0], attack=NamedAttack({source: {"load": str(fitted.folder)}}), loaded=loaded)
