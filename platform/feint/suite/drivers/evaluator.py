"""One cell's policies, ready to be played under any attack and any budget."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeAlias

from feint.attacks import NamedAttack
from feint.attacks.collection import FinalStage
from feint.base.seeds import Split
from feint.metrics import RETURN, Metric
from feint.rollout.stepper import Play
from feint.suite.drivers.fit import AFRESH, Fitter, Start
from feint.suite.drivers.shards import batch_of, fewest_to_halve, plays_alike_in_any_batch, shards_of
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject
from feint.suite.schema.keys import Suite
from feint.suite.steps.arena import ArenaSpec
from feint.suite.steps.base import Artifact, Executor, FittedDefense, Followed, PolicyRef, all_of
from feint.suite.steps.evaluate import Evaluate, FittedDetector
from feint.threat import Threat
from feint.usercode.named import Named

Episodes: TypeAlias = list[dict[str, Any]]


@dataclass
class PreparedAttack:
    """An attack, fitted if it learns."""

    step: Evaluate
    fits: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The datasets and the fits behind it, by key."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Of the last of those."""
    worst: Episodes = field(default_factory=list)
    """The worst episodes that they played, with their tapes."""


@dataclass(frozen=True)
class Evaluator:
    suite: Suite
    executor: Executor
    refs: Sequence[PolicyRef]
    """Of the cell's `subjects`, bare."""
    fitted_defense: FittedDefense | None = None
    stored: Set[str] = frozenset()
    """The keys of the evaluations that the store held when the run began."""

    @property
    def metric(self) -> Metric:
        return self.suite.metric

    def seeds(self, split: Split) -> range:
        selecting = split == Split.SELECT and self.suite.selection_episodes
        return split.seeds(self.suite.seed, selecting or self.suite.episodes)

    def for_costly_work(self) -> "Evaluator":
        """It plays only the suite's `costly_episodes`."""
        episodes = min(self.suite.episodes, self.suite.costly_episodes or self.suite.episodes)
        return replace(self, suite=self.suite.model_copy(update={"episodes": episodes}))

    def template(self, cell: Cell) -> Evaluate:
        refs = self.refs
        known = tuple(refs[1 : 1 + len(cell.substitutes)])
        if self.fitted_defense and cell.threat:
            adaptive = self.fitted_defense.defense.settings.adaptive
            known = tuple(ref.behind(self.fitted_defense) for ref in known) if adaptive else known or (refs[0],)
        return Evaluate(
            label=cell.label,
            threads=self.suite.threads,
            software=cell.victim.software,
            user_code=cell.user_code,
            victim=refs[0].behind(self.fitted_defense),
            recipe=cell.victim.recipe,
            action_mode=cell.victim.action_mode,
            threat=cell.threat,
            substitutes=known,
            attack=cell.attack,
            max_steps=self.suite.max_steps,
            seeds=range(0),
            longest=cell.victim.longest,
            fitted=cell.loaded and cell.loaded.artifact,
            pixels=cell.victim.pixels,
            metric=self.metric,
            batching=cell.victim.batching,
            divisible=plays_alike_in_any_batch(cell),
            halved_from=fewest_to_halve(self.suite, cell),
            target=Followed(refs[-1], cell.target.action_mode) if isinstance(cell.target, Subject) else cell.target,
        )

    def unattacked(self, cell: Cell, play: Play | None = None) -> Evaluate:
        step = self.template(Cell(cell.victim, NamedAttack("none"), defense=cell.defense))
        return replace(step, action_mode=play, label=f"{cell.victim.name} with {play} actions") if play else step

    async def prepare(self, cell: Cell, start: Start = AFRESH) -> PreparedAttack:
        step = self.template(cell)
        if cell.threat is None or cell.loaded:
            return PreparedAttack(step)
        models = step.substitutes or (step.victim,)
        queried = step.victim if cell.threat.access == "query" and cell.substitutes else None
        fitter = self._fitter(cell, models, cell.models)
        fitted = await fitter.fit(cell.attack, self.arena_spec(cell, models, cell.threat, queried, self.metric), start)
        history = dict(sorted(fitter.history.items(), key=lambda item: (item[1]["label"], item[0])))
        last = next(reversed(fitter.history.values()), {})
        return PreparedAttack(replace(step, fitted=fitted), history, last.get("facts", {}), fitter.worst)

    async def defended(self, cell: Cell) -> "Evaluator":
        if cell.defense is None:
            return self
        stage = cell.defense.settings.stage()
        return replace(
            self,
            fitted_defense=FittedDefense(
                cell.defense, await self._on_clean_play(cell, stage, cell.defense) if stage else None
            ),
        )

    async def detectors(self, cell: Cell) -> tuple[FittedDetector, ...]:
        fitted = await all_of(self._on_clean_play(cell, named.settings, named) for named in cell.detectors)
        shares = (-(-named.settings.states // self.suite.episodes) for named in cell.detectors)
        return tuple(map(FittedDetector, cell.detectors, fitted, shares))

    async def _on_clean_play(self, cell: Cell, stage: FinalStage, named: Named) -> Artifact:
        """Of the bare victim, so that every threat shares it."""
        arena_spec = self.arena_spec(cell, (self.refs[0],), Threat(norm="linf", eps=0), None, RETURN)
        return await self._fitter(cell, arena_spec.models, [cell.victim]).chain(
            stage, named.name, named.label, arena_spec
        )

    def _fitter(self, cell: Cell, refs: Sequence[PolicyRef], subjects: Sequence[Subject]) -> Fitter:
        names = {ref.digest: subject.name for ref, subject in zip(refs, subjects, strict=True)}
        return Fitter(self.executor, self.template(cell), names)

    def arena_spec(
        self, cell: Cell, models: tuple[PolicyRef, ...], threat: Threat, queried: PolicyRef | None, metric: Metric
    ) -> ArenaSpec:
        return ArenaSpec(
            models=models,
            recipe=cell.victim.recipe,
            threat=threat,
            action_mode=cell.victim.action_mode,
            max_steps=self.suite.max_steps,
            units=self.refs[0] if cell.victim.normalized and threat.in_victims_units else None,
            pixels=cell.victim.pixels,
            longest=cell.victim.longest,
            queried=queried,
            metric=metric,
        )

    def most_rows(self, cell: Cell) -> int:
        """In a batch of a step that is not cut into shards."""
        return 1 if cell.victim.plays_alone else batch_of(self.suite, cell.victim, None)

    def shards(self, step: Evaluate, seeds: range) -> list[Evaluate]:
        label = f"{step.label} (selection)" if seeds.start >= Split.SELECT else step.label
        return list(shards_of(step, seeds, batch_of(self.suite, step, step.halved_from), label, self.stored))

    async def played(self, shards: Sequence[Evaluate]) -> tuple[Episodes, dict[str, Any]]:
        """The episodes, and a preview of the first. A plan computes nothing, and so gets only what is stored."""
        results = [stored.result for stored in await all_of(map(self.executor.run, shards))]
        preview = results[0].get("glimpse", {}) if results else {}
        return [row for result in results for row in result.get("episodes", ())], preview

    async def episodes(self, step: Evaluate, seeds: range) -> Episodes:
        return (await self.played(self.shards(step, seeds)))[0]


def simulated_steps(episodes: Episodes) -> int:
    """Their own, and those that their attack played on copies of the simulator."""
    return sum(round(episode["length"] * (1 + episode.get("simulated_steps", 0))) for episode in episodes)


def per_step(episodes: Episodes, name: str) -> float:
    """The mean of a measure over all their steps."""
    return fmean([episode.get(name, 0) for episode in episodes], [episode["length"] for episode in episodes])
