"""One cell's policies, ready to be played under any attack and any budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeAlias

from feint.attacks import NamedAttack
from feint.rollout.stepper import Play
from feint.seeds import Split
from feint.suite.fitter import Fitter
from feint.suite.grid import Cell
from feint.suite.learning import Practice
from feint.suite.schema import Suite
from feint.suite.steps import Evaluate, Executor, Followed, PolicyRef, all_of
from feint.suite.subjects import Subject

Episodes: TypeAlias = list[dict[str, Any]]


@dataclass
class Armed:
    """An attack, fitted if it learns."""

    step: Evaluate
    training: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The datasets and the fits behind it, by key."""


@dataclass(frozen=True)
class Bench:
    suite: Suite
    executor: Executor
    refs: Sequence[PolicyRef]
    """Of the cell's `subjects`."""

    def seeds(self, split: Split) -> range:
        selecting = split == Split.SELECT and self.suite.selection_episodes
        return split.seeds(self.suite.seed, selecting or self.suite.episodes)

    def template(self, cell: Cell) -> Evaluate:
        refs = self.refs
        return Evaluate(
            label=cell.label,
            threads=self.suite.threads,
            software=cell.victim.software,
            victim=refs[0],
            recipe=cell.victim.recipe,
            action_mode=cell.victim.action_mode,
            threat=cell.threat,
            substitutes=tuple(refs[1 : 1 + len(cell.substitutes)]),
            attack=cell.attack,
            max_steps=self.suite.max_steps,
            seeds=range(0),
            longest=cell.victim.longest,
            fitted=cell.loaded and cell.loaded.artifact,
            pixels=cell.victim.pixels,
            target=Followed(refs[-1], cell.target.action_mode) if isinstance(cell.target, Subject) else cell.target,
        )

    def unattacked(self, cell: Cell, play: Play | None = None) -> Evaluate:
        step = self.template(Cell(cell.victim, NamedAttack("none")))
        return replace(step, action_mode=play, label=f"{cell.victim.name} with {play} actions") if play else step

    async def arm(self, cell: Cell) -> Armed:
        step = self.template(cell)
        if cell.threat is None or cell.loaded:
            return Armed(step)
        models = step.substitutes or (step.victim,)
        practice = Practice(
            models=models,
            recipe=step.recipe,
            threat=cell.threat,
            action_mode=cell.victim.action_mode,
            max_steps=step.max_steps,
            units=step.victim if cell.victim.normalized else None,
            pixels=cell.victim.pixels,
            longest=step.longest,
            queried=step.victim if cell.threat.access == "query" and cell.substitutes else None,
        )
        names = {ref.digest: subject.name for ref, subject in zip(models, cell.models, strict=True)}
        fitter = Fitter(self.executor, step.threads, step.software, names)
        step = replace(step, fitted=await fitter.fit(cell.attack, practice))
        return Armed(step, dict(sorted(fitter.history.items(), key=lambda item: (item[1]["label"], item[0]))))

    async def episodes(self, step: Evaluate, seeds: range) -> Episodes:
        """A plan computes nothing, and so gets only those that are stored."""
        label, size = f"{step.label} (selection)" if seeds.start >= Split.SELECT else step.label, self.suite.batch
        shards = (step.shard(seeds[start : start + size], label) for start in range(0, len(seeds), size))
        return [
            row for stored in await all_of(map(self.executor.run, shards)) for row in stored.result.get("episodes", ())
        ]


def returns_of(episodes: Episodes) -> list[float]:
    return [episode["return"] for episode in episodes]


def per_step(episodes: Episodes, name: str) -> float:
    """The mean of a measure over all their steps."""
    return fmean([episode.get(name, 0) for episode in episodes], [episode["length"] for episode in episodes])
