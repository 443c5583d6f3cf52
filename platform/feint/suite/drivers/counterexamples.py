"""The worst episodes of all that a cell's steps played within its threat, whatever they were played for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

from feint.base.seeds import Split
from feint.suite.drivers.evaluator import Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.arena import ArenaStep
from feint.suite.steps.base import Step
from feint.suite.steps.encore import Encore
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.shrink import Failure, Shrink
from feint.threat import Threat
from feint.threat.containment import lies_within

Source: TypeAlias = Literal["fitting", "selection", "test"]
_MOST_TRIED = 3


class Sighting(NamedTuple):
    """A counterexample, with the step that plays it again."""

    attack: str
    source: Source
    episode: dict[str, Any]
    step: Evaluate


def worst_seen(results: Iterable[tuple[Step, dict[str, Any]]], template: Evaluate) -> list[Sighting]:
    """For each attack and each kind of seed, the worst first. `template` has the cell's victim and threat."""
    metric = template.metric
    groups: dict[tuple[str, Source], list[Sighting]] = defaultdict(list)
    for step, result in sorted(results, key=lambda pair: pair[0].key):
        for sighting in _sightings(step, result, template):
            groups[sighting.attack, sighting.source].append(sighting)
    kept = []
    for group in groups.values():
        worst = metric.worst_episodes([each.episode for each in group])
        kept += [each for each in group if any(each.episode is episode for episode in worst)]
    return sorted(kept, key=lambda each: (metric.severity([each.episode]), each.episode["seed"], each.attack))


async def shrunk(evaluator: Evaluator, cell: Cell, seen: Sequence[Sighting], seeds: range) -> list[Sighting]:
    """One counterexample cut down to what it needs, or none if the worst that was seen is no failure.

    Of those that are nearly as bad as the worst, it begins from the simplest attack that fails again.
    """
    attacked = [each for each in seen if each.step.threat and each.step.threat.eps]
    clean = await evaluator.episodes(evaluator.unattacked(cell), seeds)
    if not attacked or not clean:
        return []
    worst = evaluator.metric.worst_episodes([each.episode for each in attacked])
    failure = next((own for own in (Failure(evaluator.metric, clean, found) for found in worst) if own.is_real), None)
    failing = [each for each in attacked if failure and failure.is_shown_by(each.episode)]
    for attack, source, episode, origin in sorted(failing, key=_intricacy)[:_MOST_TRIED]:
        step = Shrink.of(origin, f"{cell.label}, shrinking", evaluator.most_rows(cell), seed=episode["seed"])
        if found := (await evaluator.executor.run(step)).result:
            return [Sighting(attack, source, found["episode"], step.encore(found["tape"]))]
    return []


def _intricacy(sighting: Sighting) -> tuple[bool, bool]:
    """A plan for one episode falls apart when any of it changes, and a constant can be checked by hand."""
    return "simulator" in sighting.step.attack.attack.requires_at_test, not sighting.episode.get("constant")


def _sightings(step: Step, result: dict[str, Any], template: Evaluate) -> Iterator[Sighting]:
    victim = (template.victim.digest, template.action_mode)
    if isinstance(step, Evaluate) and step.metric == template.metric and "episodes" in result:
        if (step.victim.digest, step.action_mode) == victim and _is_allowed(step.threat, template.threat):
            label = step.attack_label if isinstance(step, Encore) else step.attack.label
            for episode in template.metric.worst_episodes(result["episodes"]):
                yield Sighting(label, _source_of(episode["seed"]), episode, step)
    elif isinstance(step, ArenaStep) and (spec := step.arena_spec).metric == template.metric:
        players = (*(ref.digest for ref in spec.models), spec.action_mode)
        if players == victim and _is_allowed(spec.threat, template.threat):
            for episode in result.get("worst", ()):
                seeds = range(episode["seed"], episode["seed"] + 1)
                if "began" in episode and not template.batching.seeds_each_row:
                    first, rows, place = episode["began"]
                    seeds = range(first, first + rows)
                    episode = episode | {"seed": first + place}
                alone = replace(template, threat=spec.threat, substitutes=(), target=None, seeds=seeds)
                yield Sighting(step.name, "fitting", episode, Encore.of(alone, episode["tape"], step.name))


def _is_allowed(played: Threat | None, stated: Threat | None) -> bool:
    return played is None or played.eps == 0 or (stated is not None and lies_within(played, stated))


def _source_of(seed: int) -> Source:
    if seed >= Split.FIT:
        return "fitting"
    return "selection" if seed >= Split.SELECT else "test"
