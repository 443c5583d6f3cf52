"""One episode of a finished run: found, played again as recorded, filmed, and checked in another runtime."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from feint.base.devices import on_host, to_host
from feint.base.errors import InputError, StepError, unknown
from feint.commands.cell_steps import CHANGED, rebuilt_outcome, stored_outcome
from feint.commands.run import Job
from feint.metrics import LENGTH, Episode
from feint.results.counterexamples import Numbered, numbered
from feint.results.folder import RunFolder
from feint.results.formatting import access, budget, limits, victim_label
from feint.results.records import counterexample_of
from feint.results.replay.attacked import Attacked
from feint.results.replay.solo import Move, Solo, Taped, alone
from feint.results.replay.video import Pace, VideoRecorder, drawn, picture_of
from feint.results.rows import Row, worst_of
from feint.results.words import one_outcome
from feint.rollout import Recorder
from feint.rollout.recorders.episodes import EpisodeTotals
from feint.rollout.stepper import Stepper, Transition
from feint.runtime.worker import Worker
from feint.simulators import make_env
from feint.simulators.mujoco_parts import mujoco_of
from feint.simulators.rendering import drawing
from feint.suite.drivers.counterexamples import Sighting
from feint.suite.drivers.shards import shards_of
from feint.suite.grid.subjects import Subject
from feint.suite.steps.encore import Encore
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.shrink import Failure
from feint.threat.times import Clock
from feint.usercode.user_classes import class_name
from feint.victims.graph.tracing import untraced
from feint.victims.policy import AS_SHIPPED

R = TypeVar("R", bound=Recorder)
Way: TypeAlias = tuple[Evaluate, Callable[[], AbstractContextManager[Any]]]
_LISTED = 8
_ROUNDING = 1e-4
_SECONDS_BEYOND = 1.5
"""For which a film goes on after a fall."""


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
    found = [row for row in found if row.metric == found[0].metric]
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
class Replay:
    """It plays a scored episode's whole batch, since floats depend on that."""

    job: Job
    row: Row
    episode: dict[str, Any]
    ways: list[Way]
    """The batches and the arithmetic in which it may have been played, the likeliest first."""
    about: str
    notice: str = ""
    _has_mujoco: bool = False

    def __post_init__(self) -> None:
        self.shard = self.ways[0][0]
        self.worker = Worker(self.job.store, "cpu" if self.episode.get("device", "cpu") == "cpu" else "auto")

    @classmethod
    def of(cls, run: Path, wanted: Mapping[str, Any], seed: int | None, store: str | None) -> "Replay":
        rows = RunFolder(run).rows()
        if "counterexample" in wanted:
            if len(wanted) > 1 or seed is not None:
                raise InputError("--counterexample names one episode; give no victim, attack, ε, cell or seed with it")
            found = _counterexample(rows, wanted["counterexample"])
            job, outcome = stored_outcome(run, found.row, store)
            return cls.of_counterexample(job, outcome.counterexamples, found)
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
    def of_counterexample(cls, job: Job, sightings: Iterable[Sighting], wanted: Numbered) -> "Replay":
        _, row, found = wanted
        for sighting in sightings:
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
        """The recorder that saw the very episode of the run. That is then `taped` too."""
        for shard, rounding in self.ways:
            # Detectors change no episode.
            self.shard = replace(shard, detectors=())
            with self.worker.prepared(self.shard), rounding(), ExitStack() as stack:
                recorder, self.taped = recorder_for(stack), Taped(self.place)
                now = self.shard.run(self.worker, recorder, self.taped)["episodes"][self.place]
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

    def tape(self) -> None:
        self.recorded(lambda _: Taped(-1))

    @property
    def victim(self) -> Subject:
        return self.job.subjects.victims[self.row.victim]

    @property
    def plays_solo(self) -> bool:
        """Whether the episode has its start without the rest of its batch."""
        return self.shard.batching.seeds_each_row

    @cached_property
    def step_seconds(self) -> float | None:
        threat = self.shard.threat
        return Clock(self.shard.recipe, threat.step_seconds if threat else None).step_seconds

    def stepper(self, solo: Solo, attacked: bool = True, worker: Worker | None = None) -> Stepper:
        """In the `solo`. The threat is as the audit's own copy of the victim met it."""
        arena = self.shard.arena(self.worker) if attacked and self.shard.threat else None
        threat = {"channel": arena.channel, "spaces": arena.spaces} if arena else {}
        victim = (worker or self.worker).policy(self.shard.victim)
        shard = self.shard if attacked else self.shard.unattacked()
        return shard.stepper(victim, arena.threat if arena else None, simulator=lambda _: solo, **threat)

    def told(self, episode: Episode) -> str:
        return one_outcome(episode, self.row.metric, self.row.clean_episodes, self.step_seconds)

    def in_own_runtime(self, errors: Path | None = None) -> str:
        """What the victim's own runtime makes of the same proposals, or else of an export's `errors`, in a sentence."""
        shard, metric, seed = self.shard, self.row.metric, self.episode["seed"]
        runtime = self.worker.policy(shard.victim).runtime
        if not (runtime and self.plays_solo and shard.action_mode == "greedy" and (errors or self.taped.moves)):
            return "It was not checked in another runtime than feint's."
        own, totals = Worker(self.job.store), EpisodeTotals([seed], metric)
        with own.prepared(shard):
            loading = copy_context()
            loading.run(AS_SHIPPED.set, True)
            loading.run(own.policy, shard.victim)
            solo = Solo(shard.recipe, lambda env: Attacked(env, errors) if errors else env)
            moves = [] if errors else [Move(to_host(move.proposal)) for move in self.taped.moves]
            for transition in alone(replace(self.stepper(solo, not errors, own), metric=metric), seed, moves):
                totals.record(transition, 0)
        (now,), failure = totals.rows(), Failure(metric, self.row.clean_episodes, self.episode)
        played = f"Run by {runtime}{' under the exported wrapper' * bool(errors)}, the policy"
        if self.told(now) == self.told(self.episode):
            return f"{played} does the same."
        if not failure.is_real:
            return f"{played} {self.told(now)}."
        return f"{played} {'fails too' if failure.is_shown_by(now) else 'NO LONGER FAILS'}: it {self.told(now)}."

    def film(self, file: Path, pace: Pace) -> str:
        """Returns why it does not show the environment's own pictures, unless the observations are those."""
        why = "" if self.victim.pixels else self.why_it_cannot_draw
        if why or self.victim.pixels:
            self.recorded(lambda stack: self._recorder(stack, file, pace, self.place))
            return why
        self.tape()
        recipe, seed = self.shard.recipe, self.episode["seed"]
        beyond = math.ceil(_SECONDS_BEYOND * pace.steps_a_second) * (self.episode["ended"] == "terminated")
        clean, attacked = Solo(recipe, drawn), Solo(recipe, drawn, beyond)
        with self.worker.prepared(self.shard), drawing(self._has_mujoco), ExitStack() as stack:
            video = self._recorder(stack, file, pace, 0)
            usual = stack.enter_context(closing(alone(self.stepper(clean, attacked=False), seed)))
            stepper = replace(self.stepper(attacked), max_steps=self.episode["length"] + beyond)
            steps = stack.enter_context(closing(alone(stepper, seed, self.taped.moves)))

            def show(transitions: Iterable[Transition], is_over: bool) -> None:
                for transition in transitions:
                    # Once the clean episode is over it stands still. Asking for more would close its environment.
                    if not clean.is_over:
                        next(usual)
                    video.add(transition, 0, (clean.env, attacked.env), is_over)

            show(islice(steps, self.episode["length"]), False)
            # An environment need not be able to step on after its end.
            with suppress(Exception):
                show(steps, True)
        return ""

    def _recorder(self, stack: ExitStack, file: Path, pace: Pace, place: int) -> VideoRecorder:
        arena = self.shard.arena(self.worker) if self.shard.threat else None
        space = self.victim.traits.observation_space
        return stack.enter_context(closing(VideoRecorder(file, pace, place, space, self.shard.recipe.stacked, arena)))

    @cached_property
    def why_it_cannot_draw(self) -> str:
        if self.victim.plays_alone or not self.plays_solo:
            return "it cannot play that episode beside another"
        try:
            with self.worker.prepared(self.shard), on_host(), make_env(self.shard.recipe) as env:
                drawn(env).reset(seed=self.episode["seed"])
                self._has_mujoco = mujoco_of(env) is not None
                with drawing(self._has_mujoco):
                    picture_of(env)
        except InputError as error:
            return str(error)
        return ""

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
