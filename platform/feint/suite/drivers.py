"""A driver asks for steps and awaits them. It holds no CPU, and resumes by being run again against the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from feint.attacks import NamedAttack
from feint.attacks.auto import Auto
from feint.attacks.fitted import Manifest
from feint.errors import StepError
from feint.seeds import Split
from feint.suite.fitter import Fitter
from feint.suite.grid import Cell
from feint.suite.learning import Practice
from feint.suite.schema import Suite
from feint.suite.steps import Artifact, Damaged, Evaluate, Executor, Followed, PolicyRef, Train, all_of
from feint.suite.subjects import Subject

_REPAIRS = 3
"""Times that a cell starts again because something that it needs was damaged."""


@dataclass
class Outcome:
    cell: Cell
    settings: dict[str, Any]
    """All that its rows depend on."""
    status: Literal["ok", "not_applicable", "failed"] = "ok"
    reason: str = ""
    episodes: list[dict[str, Any]] = field(default_factory=list)
    target_episodes: list[dict[str, Any]] = field(default_factory=list)
    """The target policy's own, on the same seeds."""
    selection: dict[str, float] = field(default_factory=dict)
    """For `auto`: each candidate's mean return on the selection seeds."""
    chosen: str = ""
    fitted: Artifact | None = None
    """The attack that this run fitted for it."""
    training: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The datasets and the fits behind that attack, by key."""
    transfer: str = ""
    """For a loaded attack: how this cell differs from what it was fitted for."""


class SuiteDriver:
    def __init__(self, suite: Suite, executor: Executor, split: Split = Split.TEST) -> None:
        """`split` is where the cells are scored."""
        self._suite, self._executor, self._split = suite, executor, split
        self._selection_episodes = suite.selection_episodes or suite.episodes

    async def run(self, cells: Sequence[Cell]) -> list[Outcome]:
        return await all_of(map(self._cell, cells))

    async def _cell(self, cell: Cell, repairs: int = 0) -> Outcome:
        outcome = Outcome(cell, self._settings(self._template(cell, _untrained(*cell.subjects))))
        if reason := cell.why_not_applicable():
            return replace(outcome, status="not_applicable", reason=reason)
        try:
            template = self._template(cell, await all_of(map(self._policy, cell.subjects)))
            outcome.settings = self._settings(template)
            if cell.loaded:
                fitted_on = cell.loaded.manifest
                if cell.substitutes and template.victim.digest in fitted_on.policies:
                    reason = "it was fitted on the victim itself, which a black box does not allow"
                    return replace(outcome, status="not_applicable", reason=reason)
                outcome.transfer = _transfer(fitted_on, template)
            elif fitted := await self._fit(cell, template, outcome):
                template = replace(template, fitted=fitted)
                outcome.settings, outcome.fitted = self._settings(template), fitted
            if isinstance(cell.attack.attack, Auto):
                await self._strongest(template, cell.attack.attack.candidates, outcome)
            else:
                outcome.episodes = await self._episodes(template, self._split)
            if isinstance(template.target, Followed):
                outcome.target_episodes = await self._episodes(
                    _alone(template, template.target, cell.goal), self._split
                )
        except StepError as error:
            if isinstance(error, Damaged) and repairs < _REPAIRS:
                return await self._cell(cell, repairs + 1)
            return replace(outcome, status="failed", reason=str(error))
        return outcome

    async def _policy(self, subject: Subject) -> PolicyRef:
        if isinstance(subject.origin, PolicyRef):
            return subject.origin
        artifact = (await self._executor.run(subject.origin)).artifact
        return PolicyRef(artifact.digest, artifact, subject.origin.training.env) if artifact else _untrained(subject)[0]

    async def _fit(self, cell: Cell, template: Evaluate, outcome: Outcome) -> Artifact | None:
        if cell.threat is None:
            return None
        models = template.substitutes or (template.victim,)
        practice = Practice(
            models=models,
            recipe=template.recipe,
            threat=cell.threat,
            action_mode=template.action_mode,
            max_steps=template.max_steps,
            units=template.victim if cell.victim.normalized else None,
            pixels=cell.victim.pixels,
            longest=template.longest,
            queried=template.victim if cell.threat.access == "query" and cell.substitutes else None,
        )
        names = {ref.digest: subject.name for ref, subject in zip(models, cell.models, strict=True)}
        fitter = Fitter(self._executor, template.threads, template.software, names)
        fitted = await fitter.fit(cell.attack, practice)
        outcome.training = dict(sorted(fitter.history.items(), key=lambda item: (item[1]["label"], item[0])))
        return fitted

    async def _strongest(self, template: Evaluate, names: Sequence[str], outcome: Outcome) -> None:
        """A failed candidate fails the cell: the best of the rest could overstate robustness."""
        candidates = {
            name: replace(template, attack=NamedAttack(name), label=f"{template.label} {name}") for name in names
        }
        trials = await all_of(self._episodes(candidate, Split.SELECT) for candidate in candidates.values())
        if any(len(trial) < self._selection_episodes for trial in trials):
            # Only a plan, which computes nothing, comes here. Any candidate might win.
            await all_of(self._episodes(candidate, self._split) for candidate in candidates.values())
            return
        means = {name: fmean(row["return"] for row in trial) for name, trial in zip(names, trials, strict=True)}
        outcome.selection, outcome.chosen = means, min(means, key=means.__getitem__)
        outcome.episodes = await self._episodes(candidates[outcome.chosen], self._split)

    async def _episodes(self, template: Evaluate, split: Split) -> list[dict[str, Any]]:
        count = self._suite.episodes if split == Split.TEST else self._selection_episodes
        seeds, size = split.seeds(self._suite.seed, count), self._suite.batch
        label = template.label if split == Split.TEST else f"{template.label} (selection)"
        shards = (template.shard(seeds[start : start + size], label) for start in range(0, count, size))
        return [
            row for stored in await all_of(map(self._executor.run, shards)) for row in stored.result.get("episodes", ())
        ]

    def _template(self, cell: Cell, refs: Sequence[PolicyRef]) -> Evaluate:
        return Evaluate(
            label=cell.label,
            threads=self._suite.threads,
            software=cell.victim.software,
            victim=refs[0],
            recipe=cell.victim.recipe,
            action_mode=cell.victim.action_mode,
            threat=cell.threat,
            substitutes=tuple(refs[1 : 1 + len(cell.substitutes)]),
            attack=cell.attack,
            max_steps=self._suite.max_steps,
            seeds=range(0),
            longest=cell.victim.longest,
            fitted=cell.loaded and cell.loaded.artifact,
            pixels=cell.victim.pixels,
            target=Followed(refs[-1], cell.target.action_mode) if isinstance(cell.target, Subject) else cell.target,
        )

    def _settings(self, template: Evaluate) -> dict[str, Any]:
        settings = template.setup | self._suite.model_dump(include={"seed", "episodes", "batch", "threads"})
        if isinstance(template.attack.attack, Auto):
            settings["selection_episodes"] = self._selection_episodes
            settings["candidates"] = [NamedAttack(name).identity() for name in template.attack.attack.candidates]
        return settings


def _alone(template: Evaluate, target: Followed, name: str) -> Evaluate:
    """The target's clean run, in the victim's environment."""
    return replace(
        template,
        label=f"{name} none",
        victim=target.policy,
        action_mode=target.action_mode,
        attack=NamedAttack("none"),
        threat=None,
        substitutes=(),
        fitted=None,
        target=None,
    )


def _transfer(fitted_on: Manifest, here: Evaluate) -> str:
    assert here.threat is not None
    differences = {
        "on other policies": set(fitted_on.policies) != {ref.digest for ref in here.substitutes or [here.victim]},
        f"at ε = {fitted_on.threat.eps:.4g}": fitted_on.threat.eps != here.threat.eps,
        "with other rounding": fitted_on.threat.quantize != here.threat.quantize,
        "with other sticky actions or starts": fitted_on.env.identity() != here.recipe.identity(),
    }
    return " and ".join(text for text, holds in differences.items() if holds)


def _untrained(*subjects: Subject) -> list[PolicyRef]:
    """Until a policy is trained, the key of its training stands for its content."""
    origins = [subject.origin for subject in subjects]
    return [PolicyRef(origin.key, "") if isinstance(origin, Train) else origin for origin in origins]
