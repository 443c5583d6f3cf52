"""`feint replay`: one episode of a run, played again, and filmed or exported."""

import math
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from feint.base.errors import InputError, StepError, unknown
from feint.base.temporary import temporary_folder
from feint.commands.cell_steps import CHANGED, rebuilt_outcome, stored_outcome
from feint.commands.run import Job
from feint.metrics import LENGTH
from feint.results.counterexamples import Numbered, numbered
from feint.results.folder import RunFolder
from feint.results.formatting import access, budget, limits, victim_label
from feint.results.records import counterexample_of
from feint.results.render.exports import attack_file
from feint.results.render.exports.attack_file import AttackFile
from feint.results.render.side_by_side import ActionsPlayed, SideBySide
from feint.results.render.video import CODECS, VideoRecorder
from feint.results.rows import Row, worst_of
from feint.rollout import Recorder
from feint.runtime.worker import Worker
from feint.suite.drivers.shards import shards_of
from feint.suite.steps.encore import Encore
from feint.suite.steps.evaluate import Evaluate
from feint.usercode.user_classes import class_name
from feint.victims.graph.tracing import untraced

R = TypeVar("R", bound=Recorder)
Way: TypeAlias = tuple[Evaluate, Callable[[], AbstractContextManager[Any]]]
_LISTED = 8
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


def scored_shards(run: Path, row: Row, store: str | None) -> tuple[Job, list[Evaluate]]:
    """The steps that played a cell's episodes."""
    try:
        job, outcome = stored_outcome(run, row, store)
    except InputError:
        job, outcome = rebuilt_outcome(run, row, store)
    assert outcome.scored
    return job, outcome.scored.shards


@dataclass
class _Replay:
    """It plays a scored episode's whole batch, since floats depend on that."""

    job: Job
    row: Row
    episode: dict[str, Any]
    ways: list[Way]
    """The batches and the arithmetic in which it may have been played, the likeliest first."""
    about: str
    notice: str = ""

    def __post_init__(self) -> None:
        self.shard = self.ways[0][0]
        self.worker = Worker(self.job.store, "cpu" if self.episode.get("device", "cpu") == "cpu" else "auto")

    @classmethod
    def of(cls, run: Path, wanted: Mapping[str, Any], seed: int | None, store: str | None) -> "_Replay":
        rows = RunFolder(run).rows()
        if "counterexample" in wanted:
            if len(wanted) > 1 or seed is not None:
                raise InputError("--counterexample names one episode; give no victim, attack, ε, cell or seed with it")
            return cls._of_counterexample(run, _counterexample(rows, wanted["counterexample"]), store)
        row = chosen(rows, wanted)
        episode = _episode(row, seed)
        job, shards = scored_shards(run, row, store)
        seeds = range(row.episodes[0]["seed"], row.episodes[-1]["seed"] + 1)
        in_stated_batches = shards_of(shards[0], seeds, row.settings["batch"], "")
        batches = {shard.seeds: shard for shard in (*shards, *in_stated_batches) if episode["seed"] in shard.seeds}
        ways: list[Way] = [(shard, rounding) for shard in batches.values() for rounding in (nullcontext, untraced)]
        attack = shards[0].attack
        has_changed = attack.attack.version != row.scored_attack.get("version", attack.attack.version)
        notice = f" {attack.name} has changed since the run, so its errors may differ." if has_changed else ""
        return cls(job, row, episode, ways, described(row), notice)

    @classmethod
    def _of_counterexample(cls, run: Path, wanted: Numbered, store: str | None) -> "_Replay":
        _, row, found = wanted
        job, outcome = stored_outcome(run, row, store)
        for sighting in outcome.counterexamples:
            if counterexample_of(sighting) == found:
                about = f"{described(row)}, counterexample {wanted.number}, under {found.attack}"
                about += f", with {found.in_words}" if found.in_words else ""
                step = sighting.step
                # A fit played in another batch, so the victim may now round otherwise, and drift from its actions.
                ways: list[Way] = [(step, nullcontext), (step, untraced)]
                if isinstance(step, Encore) and "tape" in sighting.episode:
                    ways[1] = (replace(step, forced=True), nullcontext)
                return cls(job, row, sighting.episode, ways, about)
        raise InputError(CHANGED)

    @property
    def place(self) -> int:
        return self.episode["seed"] - self.shard.seeds.start

    @property
    def is_forced(self) -> bool:
        return isinstance(self.shard, Encore) and self.shard.forced

    def recorded(self, recorder_for: Callable[[ExitStack], R]) -> R:
        """The recorder that saw the very episode of the run."""
        for shard, rounding in self.ways:
            # Detectors change no episode.
            self.shard = replace(shard, detectors=())
            with self.worker.prepared(self.shard), rounding(), ExitStack() as stack:
                recorder = recorder_for(stack)
                now = self.shard.run(self.worker, recorder)["episodes"][self.place]
            if self._is_as_recorded(now):
                return recorder
        if isinstance(self.shard, Encore) and not self.shard.batching.seeds_each_row:
            raise StepError(
                "that episode was played while an attack was fitted, and its draws came from a whole batch of others, "
                "so it cannot be played again; choose a counterexample from the test seeds"
            )
        raise StepError(
            f"this is another episode, with the return {now['return']:g} where the run has {self.episode['return']:g}, "
            "so nothing was written; replay with the run's feint and hardware, and an environment that follows its seed"
        )

    def _is_as_recorded(self, now: dict[str, Any]) -> bool:
        then = self.episode
        if "trajectory" in then:
            return (now["return"], now["trajectory"]) == (then["return"], then["trajectory"])
        metrics = (LENGTH, *self.row.metric.judges)
        return all(math.isclose(metric.of(now), metric.of(then), rel_tol=_ROUNDING) for metric in metrics)

    def __str__(self) -> str:
        found = f"{self.episode['length']} steps and a return of {self.episode['return']:g}, as recorded"
        forced = " The recorded actions were played in place of the victim's." if self.is_forced else ""
        return f"{self.about}, seed {self.episode['seed']}: {found}.{forced}{self.notice}"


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
    victim, episode, notices = again.job.subjects.victims[again.row.victim], again.episode, set[str]()
    out = out or run / f"replay-{again.row.cell}-{episode['seed']}.mp4"

    def pictures(stack: ExitStack) -> SideBySide | None:
        if victim.pixels or victim.plays_alone:
            return None
        try:
            both = stack.enter_context(closing(SideBySide(again.shard.recipe, episode["seed"])))
        except InputError as error:
            notices.add(f"The observation is shown in place of the environment, since {error}.")
            return None
        both.clean_actions = clean = ActionsPlayed(again.place)
        again.shard.unattacked().run(again.worker, clean)
        return both

    def film(stack: ExitStack) -> VideoRecorder:
        shard = again.shard
        arena = shard.arena_and_attacker(again.worker)[0] if shard.threat else None
        space = victim.traits.observation_space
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
