"""`feint replay`: one episode of a run, played again, and filmed or exported."""

import json
import math
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from feint.attacks import NamedAttack
from feint.attacks.auto import Auto
from feint.base.errors import InputError, StepError, unknown
from feint.base.temporary import temporary_folder
from feint.commands.run import Job
from feint.learning.fitted import Fitted
from feint.metrics import LENGTH
from feint.results.counterexamples import Numbered, numbered
from feint.results.folder import RunFolder
from feint.results.formatting import access, budget, limits, victim_label
from feint.results.records import CellRecord, counterexample_of, record_of
from feint.results.render.exports import attack_file
from feint.results.render.exports.attack_file import AttackFile
from feint.results.render.side_by_side import ActionsPlayed, SideBySide
from feint.results.render.video import CODECS, VideoRecorder
from feint.results.rows import Row, worst_of
from feint.rollout import Recorder
from feint.runtime.pool import DryRun, drive
from feint.runtime.worker import Worker
from feint.suite.drivers.cell import Outcome
from feint.suite.grid.cells import Cell, Loaded
from feint.suite.grid.subjects import Subject
from feint.suite.steps.base import Artifact, PolicyRef
from feint.suite.steps.encore import Encore
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.train import Train
from feint.usercode.user_classes import class_name
from feint.victims.graph.tracing import untraced

R = TypeVar("R", bound=Recorder)
_LISTED = 8
_CHANGED = (
    "the cell's policy or software has changed, or its store is elsewhere; give the run's --store, or run it again"
)
_ROUNDING = 1e-4


def chosen(rows: list[Row], wanted: Mapping[str, Any]) -> Row:
    """The one cell that ran and matches. `attack` is a name or a label, and with none given it is the worst."""
    found = [row for row in rows if row.ok]
    for key, value in wanted.items():
        columns = ("attack", "label") if key == "attack" else (key,)
        name = class_name(value) if key == "attack" else value
        left = [row for row in found if any(getattr(row, column) == name for column in columns)]
        if not left:
            raise InputError(f"--{key}: {unknown(key, value, {str(getattr(row, key)) for row in found})}")
        found = left
    if not found:
        raise InputError("no cell of the run has episodes; run it again")
    if "attack" not in wanted and len({victim_label(row) for row in found}) == 1:
        return worst_of([row for row in found if not row.is_clean] or found)
    if len(found) > 1:
        cells = "".join(f"\n  {row.cell}  {described(row)}" for row in found[:_LISTED])
        raise InputError(f"{len(found)} cells match; add --victim or --eps, or give one as --cell:{cells}")
    return found[0]


def described(row: Row) -> str:
    threat = f", {limits(row)} {budget(row)}, {access(row)}" if row.norm else ""
    return f"{victim_label(row)}, {row.label}{threat}"


def stored_outcome(run: Path, row: Row, store: str | None) -> tuple[Job, Outcome]:
    """What is behind a cell, with its trained policies and fits as the store holds them."""
    job = Job.prepare(run / "suite.yaml", {}, run, store)
    cells = [cell for cell in job.cells if cell.victim.name == row.victim]
    is_former = _is_of_another_version(row)
    if is_former or not row.chosen:
        cells = [cell for cell in cells if cell.attack.name == row.attack]
    if is_former:
        cells = [_with_former_attack(cell, run, row) for cell in cells if row.chosen or cell.attack.label == row.label]
    cells = [_as_recorded(cell, row) for cell in cells]
    for outcome in drive(lambda: job.driver(DryRun(job.store)).run(cells)):
        record = record_of(outcome)
        same_threat = (record.threat_key, record.eps) == (row.threat_key, row.eps)
        is_same = same_threat if is_former else outcome.chosen == row.chosen and _is_of(row, record)
        if outcome.scored and is_same:
            return job, outcome
    raise InputError(_CHANGED)


def stored_step(run: Path, row: Row, store: str | None) -> tuple[Job, Evaluate]:
    """The first shard of a cell's episodes."""
    job, outcome = stored_outcome(run, row, store)
    assert outcome.scored
    return job, outcome.scored.shards[0]


def _is_of_another_version(row: Row) -> bool:
    """Then the store's steps no longer count, and only the attack that was scored is made again."""
    by_another_auto = bool(row.chosen) and row.settings["attack"]["version"] != Auto.version
    return by_another_auto or row.settings["version"] != Evaluate.version


def _with_former_attack(cell: Cell, run: Path, row: Row) -> Cell:
    if row.fitted:
        folder = str((run / row.fitted).resolve())
        fitted = Fitted(Path(folder))
        loaded = Loaded(fitted.manifest, Artifact(folder, fitted.digest()), frozenset())
        return replace(cell, attack=NamedAttack({fitted.manifest.name: {"load": folder}}), loaded=loaded)
    former = _former_choice(row) if row.chosen else cell.attack
    if former is None:
        raise InputError(f"{row.chosen} is another cell's attack; replay that cell")
    return replace(cell, attack=former.sized(cell.victim.pixels, cell.offers))


def _former_choice(row: Row) -> NamedAttack | None:
    if row.chosen == "none" or row.chosen in (identity["name"] for identity in row.settings["candidates"]):
        return NamedAttack(row.chosen)
    candidates = (
        NamedAttack({identity["name"]: {key: identity[key] for key in identity.keys() - {"name", "version"}}})
        for identity in row.settings["candidates"]
        if row.chosen.startswith(f"{identity['name']}(")
    )
    return next((named for named in candidates if named.label == row.chosen), None)


def _as_recorded(cell: Cell, row: Row) -> Cell:
    """With the identities that the run gave the user's code, by which the store knows its steps. They may be another
    each time, and whether the code still does the same is what a replay then finds out."""
    settings = row.settings
    digests = row.policies or [settings["victim"], *settings["substitutes"]] * (cell.defense is None)
    subjects = list(cell.subjects)
    for index, (own, then) in enumerate(zip(subjects, digests, strict=False)):
        if isinstance(own.origin, PolicyRef) and own.origin.fingerprint:
            subjects[index] = replace(own, origin=replace(own.origin, digest=then))
    if not digests and isinstance(origin := cell.victim.origin, PolicyRef) and origin.content:
        subjects[0] = replace(cell.victim, origin=replace(origin, digest=origin.content))
    subjects = [_with_software(own, settings["software"]) for own in subjects]
    target = subjects.pop() if isinstance(cell.target, Subject) else cell.target
    return replace(cell, victim=subjects[0], substitutes=tuple(subjects[1:]), target=target)


def _with_software(own: Subject, recorded: dict[str, str]) -> Subject:
    if isinstance(own.origin, Train):
        own = replace(own, origin=replace(own.origin, software=own.origin.software | recorded))
    return replace(own, software=own.software | recorded)


def _is_of(row: Row, record: CellRecord) -> bool:
    """A plug-in's code is left out, as the rest of the user's is."""
    then, now = (json.loads(json.dumps(cell.settings)) for cell in (row, record))
    for settings in (then, now):
        settings["attack"].pop("code", None)
    return then == now and row.threat_key == record.threat_key and row.label == record.label


@dataclass
class _Replay:
    """It plays a scored episode's whole batch, since floats depend on that."""

    row: Row
    episode: dict[str, Any]
    victim: Subject
    shard: Evaluate
    worker: Worker
    about: str

    @classmethod
    def of(cls, run: Path, wanted: Mapping[str, Any], seed: int | None, store: str | None) -> "_Replay":
        rows = RunFolder(run).rows()
        if "counterexample" in wanted:
            if len(wanted) > 1 or seed is not None:
                raise InputError("--counterexample names one episode; give no victim, attack, ε, cell or seed with it")
            return cls._of_counterexample(run, _counterexample(rows, wanted["counterexample"]), store)
        row = chosen(rows, wanted)
        episode = _episode(row, seed)
        job, outcome = stored_outcome(run, row, store)
        assert outcome.scored
        shard = next(shard for shard in outcome.scored.shards if episode["seed"] in shard.seeds)
        return cls._of_shard(job, row, episode, shard, described(row))

    @classmethod
    def _of_counterexample(cls, run: Path, wanted: Numbered, store: str | None) -> "_Replay":
        _, row, found = wanted
        job, outcome = stored_outcome(run, row, store)
        for sighting in outcome.counterexamples:
            if counterexample_of(sighting) == found:
                about = f"{described(row)}, counterexample {wanted.number}, under {found.attack}"
                return cls._of_shard(job, row, sighting.episode, sighting.step, about)
        raise InputError(_CHANGED)

    @classmethod
    def _of_shard(cls, job: Job, row: Row, episode: dict[str, Any], shard: Evaluate, about: str) -> "_Replay":
        """Without the detectors, which change no episode."""
        worker = Worker(job.store, "cpu" if episode.get("device", "cpu") == "cpu" else "auto")
        return cls(row, episode, job.subjects.victims[row.victim], replace(shard, detectors=()), worker, about)

    @property
    def place(self) -> int:
        return self.episode["seed"] - self.shard.seeds.start

    @property
    def is_forced(self) -> bool:
        return isinstance(self.shard, Encore) and self.shard.forced

    def recorded(self, recorder_for: Callable[[ExitStack], R]) -> R:
        """The recorder that saw the very episode of the run."""
        for shard, rounding in self._ways():
            self.shard = shard
            with self.worker.prepared(self.shard), rounding(), ExitStack() as stack:
                recorder = recorder_for(stack)
                now = self.shard.run(self.worker, recorder)["episodes"][self.place]
            if self._is_as_recorded(now):
                return recorder
        raise StepError(
            f"this is another episode, with the return {now['return']:g} where the run has {self.episode['return']:g}, "
            "so nothing was written; replay on the run's hardware, in an environment that follows its seed"
        )

    def _ways(self) -> list[tuple[Evaluate, Callable[[], AbstractContextManager[Any]]]]:
        """A fit played in another batch, so the victim may now round otherwise, and drift from the recorded actions."""
        if isinstance(self.shard, Encore) and "tape" in self.episode:
            return [(self.shard, nullcontext), (replace(self.shard, forced=True), nullcontext)]
        # An older feint played all in torch.
        return [(self.shard, nullcontext), (self.shard, untraced)]

    def _is_as_recorded(self, now: dict[str, Any]) -> bool:
        then = self.episode
        if "trajectory" in then:
            return (now["return"], now["trajectory"]) == (then["return"], then["trajectory"])
        metrics = (LENGTH, *self.row.metric.judges)
        return all(math.isclose(metric.of(now), metric.of(then), rel_tol=_ROUNDING) for metric in metrics)

    def __str__(self) -> str:
        found = f"{self.episode['length']} steps and a return of {self.episode['return']:g}, as recorded"
        forced = " The recorded actions were played in place of the victim's." if self.is_forced else ""
        return f"{self.about}, seed {self.episode['seed']}: {found}.{forced}"


def _counterexample(rows: list[Row], number: int) -> Numbered:
    found = numbered(rows)
    if not found:
        raise InputError("--counterexample: the run has none; leave it out to see the worst test episode")
    if not 1 <= number <= len(found):
        raise InputError(f"--counterexample: the run has the numbers 1 to {len(found)}; choose one of them")
    return found[number - 1]


def _episode(row: Row, seed: int | None) -> dict[str, Any]:
    episodes = {episode["seed"]: episode for episode in row.episodes}
    if seed is not None and seed not in episodes:
        raise InputError(f"--seed: the cell has the seeds {min(episodes)} to {max(episodes)}; choose one of them")
    return row.worst_episode if seed is None else episodes[seed]


def replay(
    run: Path, wanted: Mapping[str, Any], seed: int | None, out: Path | None, store: str | None, fps: float
) -> str:
    """Returns what to tell the user."""
    if out and (out.suffix.lower() not in CODECS or not out.parent.is_dir() or out.is_dir()):
        raise InputError(f"--out: give a file that ends in {' or '.join(CODECS)}, in a folder that exists")
    again = _Replay.of(run, wanted, seed, store)
    shard, episode, notices = again.shard, again.episode, set[str]()
    out = out or run / f"replay-{again.row.cell}-{episode['seed']}.mp4"

    def pictures(stack: ExitStack) -> SideBySide | None:
        if again.victim.pixels or again.victim.plays_alone:
            return None
        try:
            both = stack.enter_context(closing(SideBySide(shard.recipe, episode["seed"])))
        except InputError as error:
            notices.add(f"The observation is shown in place of the environment, since {error}.")
            return None
        both.clean_actions = clean = ActionsPlayed(again.place)
        shard.unattacked().run(again.worker, clean)
        return both

    def film(stack: ExitStack) -> VideoRecorder:
        arena = shard.arena_and_attacker(again.worker)[0] if shard.threat else None
        space = again.victim.traits.observation_space
        video = VideoRecorder(draft, fps, again.place, space, shard.recipe.stacked, arena, pictures(stack))
        return stack.enter_context(closing(video))

    with temporary_folder() as folder:
        draft = folder / f"film{out.suffix.lower()}"
        again.recorded(film)
        try:
            shutil.copyfile(draft, out)
        except OSError as error:
            raise InputError(f"--out: cannot write {out} ({error.strerror}); choose another") from None
    return "\n".join([str(again), *notices, f"Wrote {out}"])


def export(run: Path, wanted: Mapping[str, Any], seed: int | None, folder: Path, store: str | None) -> str:
    """Returns what to tell the user."""
    attack_file.check_free(folder)
    again = _Replay.of(run, wanted, seed, store)
    if again.shard.threat is None:
        raise InputError("--export: no attack was played in that cell; choose another with --attack")
    file = again.recorded(lambda _: AttackFile(again.place, *again.shard.arena_and_attacker(again.worker)))
    if again.is_forced:
        raise InputError("--export: only its actions bring that episode back, and they are no attack; choose another")
    about = {"about": again.about, "env": again.row.env}
    about |= {key: again.episode[key] for key in ("seed", "return", "length")}
    attack_file.write(folder, about | file.content())
    kind = "a rule that holds for any seed" if file.holds_for_any_seed else "the errors of this episode, step by step"
    return f"{again}\nWrote {folder / attack_file.ERRORS}, {kind}, and its wrapper {folder / attack_file.WRAPPER}"
