"""The driver that ranks a threat's elements: by their harm alone, and by what each adds to the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from feint.attacks import SingleAttack
from feint.suite.drivers import breaking
from feint.suite.drivers.attack import Choice
from feint.suite.drivers.breaking import Yardstick
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.evaluate import Evaluate
from feint.threat import Threat

VERSION = 3
_ASCENTS = 3
"""Each multiplies ε by four."""
_STEPS_A_NUMBER, _FEWEST_STEPS, _MOST_STEPS = 4000, 16_000, 60_000
"""Of the search for an offset."""
_EPISODES_A_NUMBER, _MOST_EPISODES = 40, 400
"""Where episodes are short, those steps would buy far more generations than a few numbers need."""
_MANY, _SHORT_HORIZON = 8, 120
_NEAR = 1.5
"""Within this factor of a multiple that broke the victim, the same attack is taken to be the best."""


class _Probe:
    """Attacks one set of elements at one multiple after another, at a small part of the cost of `auto`.

    The attack that has broken the victim is tried first, scaled to the new multiple. Only if that fails are `pgd` and
    new short searches tried, where they may still change the answer.
    """

    def __init__(self, evaluator: Evaluator, yardstick: Yardstick, seeds: range) -> None:
        self._evaluator, self._yardstick, self._seeds = evaluator, yardstick, seeds
        self._breaker: Evaluate | None = None
        self.played: dict[float, list[Episodes]] = {}
        """By the multiple."""
        self.attacks: dict[float, list[tuple[Evaluate, Episodes]]] = defaultdict(list)
        """Those of them that it played itself, with their steps."""

    async def play(self, cell: Cell) -> Episodes:
        assert cell.threat
        played = self.played.setdefault(cell.threat.eps, [])
        if not played and self._breaker:
            await self._try(replace(self._breaker, threat=cell.threat, label=cell.label), played)
        if not played or not (self._has_broken(cell.threat.eps, _NEAR) or self._has_held_above(cell.threat.eps)):
            await self.attack_afresh(cell)
        return self.worst(played)

    def worst(self, played: Iterable[Episodes]) -> Episodes:
        """In a plan, episodes are missing."""
        whole = [episodes for episodes in played if len(episodes) == len(self._seeds)]
        return min(whole, key=self._evaluator.metric.severity, default=[])

    def _has_broken(self, eps: float, factor: float = 1) -> bool:
        nearby = (played for multiple, played in self.played.items() if eps <= multiple <= factor * eps)
        return any(self._breaks(episodes) for played in nearby for episodes in played)

    def _has_held_above(self, eps: float) -> bool:
        return any(multiple > eps and not self._has_broken(multiple) for multiple in self.played)

    async def attack_afresh(self, cell: Cell) -> None:
        """Below a multiple that broke the victim, the searches run at twice the cell's. There most candidates do
        some harm, and the one that does it soonest tends to work at the smallest multiple too."""
        assert cell.threat
        eps = cell.threat.eps
        larger = cell.threat.model_copy(update={"eps": 2 * eps}) if self._breaker else cell.threat
        for written, threat in (("pgd", cell.threat), *((search, larger) for search in _short_searches(cell))):
            own = replace(cell, attack=SingleAttack(written), threat=threat, loaded=None)
            if not own.why_not_applicable():
                prepared = await self._evaluator.prepare(own)
                await self._try(replace(prepared.step, threat=cell.threat), self.played.setdefault(eps, []))

    async def _try(self, step: Evaluate, played: list[Episodes]) -> None:
        episodes = await self._evaluator.episodes(step, self._seeds)
        assert step.threat
        played.append(episodes)
        self.attacks[step.threat.eps].append((step, episodes))
        if self._breaks(episodes) and episodes is min(filter(None, played), key=self._evaluator.metric.severity):
            self._breaker = step

    def _breaks(self, episodes: Episodes) -> bool:
        return bool(self._yardstick.is_broken_by(self._evaluator.metric.values(episodes)))


def _short_searches(cell: Cell) -> Iterator[dict[str, Any]]:
    assert cell.threat
    if not cell.threat.traits.acts_rarely:
        yield _short_offset(cell)
    if cell.threat.traits.is_timed:
        steps = {} if cell.victim.pixels else {"train_steps": min(_FEWEST_STEPS, _MOST_EPISODES * cell.victim.longest)}
        yield {"moment": steps}


def _short_offset(cell: Cell) -> dict[str, Any]:
    """Many numbers need many generations, so those get short episodes."""
    assert cell.threat
    if cell.victim.pixels:
        return {"offset": {"rounds": 1}}
    numbers = sum(map(_numbers_in, cell.threat.parts))
    episodes = min(_EPISODES_A_NUMBER * numbers, _MOST_EPISODES)
    steps = min(max(_STEPS_A_NUMBER * numbers, _FEWEST_STEPS), _MOST_STEPS, episodes * cell.victim.longest)
    shows_early = numbers >= _MANY and not cell.threat.traits.is_timed
    quick_generations = {"horizon": _SHORT_HORIZON, "patience": 40} if shows_early else {}
    return {"offset": {"rounds": 1, "train_steps": steps, **quick_generations}}


def _numbers_in(part: Threat) -> int:
    """Of its proposal, roughly."""
    if part.sensors and part.has_tolerances:
        return sum(len(span) for sensor in part.sensors.values() for span in sensor.spans or [range(_MANY**2)])
    return _MANY**2 if part.traits.differentiable else max(len(part.elements), _MANY // 2)


def _all_but(name: str, names: Iterable[str]) -> list[str]:
    return [other for other in names if other != name]


def _with_only(cell: Cell, elements: list[str]) -> Cell:
    """A lone part whose ε is the same multiple is taken by itself, so that it shares its steps with that threat."""
    assert cell.threat
    threat = cell.threat.only(elements)
    first, *others = threat.parts
    is_lone = not others and first.has_tolerances and first.eps == threat.eps
    return replace(cell, threat=first if is_lone else threat, threat_name=" + ".join(elements))


async def ranking(evaluator: Evaluator, cell: Cell, seeds: range, own: Choice) -> dict[str, Any]:
    """For each element alone and for all together, it gives what a search for the breaking budget does, and the `harm`
    at the cell's ε. For all it also gives the episodes of the worst `offset`.

    What an element adds is the difference between its `rest`, which is the harm without it, and the `reference`. Both
    come from the same attacks, so the cell's `own` count only if they are cheap enough to be played without each one.
    """
    threat = cell.threat
    assert threat and own.scored
    metric, names = evaluator.metric, threat.elements or (threat.channel.name,)
    yardstick = await Yardstick.of(evaluator, cell, seeds)
    probes = {name: _Probe(evaluator, yardstick, seeds) for name in names}
    together = _Probe(evaluator, yardstick, seeds)
    found = own.scored.test[: len(seeds)]
    together.played[threat.eps] = [found]

    await together.attack_afresh(cell)
    cheap = [each for each in own.candidates or [own.scored] if not each.simulator]
    attacks = together.attacks[threat.eps] + [(each.prepared.step, each.test[: len(seeds)]) for each in cheap]
    reference = together.worst(episodes for _, episodes in attacks)
    strongest = next((step for step, episodes in attacks if episodes is reference), None)

    async def strongest_without(left_out: Iterable[str]) -> Episodes:
        return await evaluator.episodes(replace(strongest, without=tuple(left_out)), seeds) if strongest else []

    async def searched(some: Cell, probe: _Probe) -> dict[str, Any]:
        harm = metric.values(await probe.play(some))
        return {"harm": harm, **await breaking.search(yardstick, some, probe.play, _ASCENTS)}

    async def alone(name: str) -> dict[str, Any]:
        one, probe = _with_only(cell, [name]), probes[name]
        await probe.attack_afresh(one)
        probe.played.setdefault(threat.eps, []).append(await strongest_without(_all_but(name, names)))
        return await searched(one, probe)

    *singles, whole = await all_of([*map(alone, names), searched(cell, together)])

    async def harm_without(name: str) -> list[float]:
        others = _all_but(name, names)
        played = [episodes for other in others for episodes in probes[other].played[threat.eps]]
        worst = together.worst([*played, await strongest_without([name])])
        if len(others) > 1 and (not worst or not reference or metric.is_worse(*map(metric.mean, (reference, worst)))):
            worst = together.worst([worst, await _Probe(evaluator, yardstick, seeds).play(_with_only(cell, others))])
        return metric.values(worst)

    if len(names) > 1:
        for single, rest in zip(singles, await all_of(map(harm_without, names)), strict=True):
            single["rest"] = rest
    constants = [each for each in together.played[threat.eps] if all(episode.get("constant") for episode in each)]
    return {
        "sensors": dict(zip(names, singles, strict=True)),
        "together": whole | {"reference": metric.values(reference)},
        "offset": together.worst(constants),
    }
