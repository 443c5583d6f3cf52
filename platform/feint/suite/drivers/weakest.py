"""The driver that ranks a threat's elements: by their harm alone, and by what each adds to the rest."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from feint.attacks import SingleAttack
from feint.suite.drivers import breaking
from feint.suite.drivers.attack import Candidate, Choice
from feint.suite.drivers.breaking import Yardstick
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack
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

    async def play(self, cell: Cell) -> Episodes:
        assert cell.threat
        played = self.played.setdefault(cell.threat.eps, [])
        if not played and self._breaker and self._breaker.threat:
            scaled = self._breaker.threat.model_copy(update={"eps": cell.threat.eps})
            await self._try(replace(self._breaker, threat=scaled, label=cell.label), played)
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

    async def attack_afresh(self, cell: Cell) -> list[tuple[Evaluate, Episodes]]:
        """Below a multiple that broke the victim, the searches run at twice the cell's. There most candidates do some
        harm, and the one that does it soonest tends to work at the smallest multiple too."""
        assert cell.threat
        eps = cell.threat.eps
        larger = cell.threat.model_copy(update={"eps": 2 * eps}) if self._breaker else cell.threat
        tried = []
        attacks = [("pgd", cell.threat), *((each, larger) for each in _short_searches(cell)), ("random", cell.threat)]
        *searches, noise = (replace(cell, attack=SingleAttack(name), threat=own, loaded=None) for name, own in attacks)
        for own in [each for each in searches if not each.why_not_applicable()] or [noise]:
            step = replace((await self._evaluator.prepare(own)).step, threat=cell.threat)
            tried.append((step, await self._try(step, self.played.setdefault(eps, []))))
        return tried

    async def _try(self, step: Evaluate, played: list[Episodes]) -> Episodes:
        episodes = await self._evaluator.episodes(step, self._seeds)
        self.note(step, episodes, played)
        return episodes

    def note(self, step: Evaluate, episodes: Episodes, played: list[Episodes]) -> None:
        played.append(episodes)
        if self._breaks(episodes) and (self._breaker is None or episodes is self.worst(played)):
            self._breaker = step

    def _breaks(self, episodes: Episodes) -> bool:
        return bool(self._yardstick.is_broken_by(self._evaluator.metric.values(episodes)))


def _short_searches(cell: Cell) -> Iterator[dict[str, Any]]:
    assert cell.threat
    if not all(part.traits.is_timed for part in cell.threat.parts):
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


class _Attack(NamedTuple):
    label: str
    step: Evaluate
    elements: dict[str, str]
    """Those that it uses: from their names in the cell's threat to those in the step's."""
    episodes: Episodes


class Ranking:
    """The search for one cell. Whichever attack is the strongest so far is also played on every smaller set of
    elements, so that two sets seldom differ only by the luck of their searches."""

    def __init__(self, evaluator: Evaluator, cell: Cell, yardstick: Yardstick, seeds: range) -> None:
        assert cell.threat
        self._evaluator, self._cell, self._yardstick, self._seeds = evaluator, cell, yardstick, seeds
        self._eps = cell.threat.eps
        self._names = cell.threat.elements or (cell.threat.channel.name,)
        self._attacks: list[_Attack] = []
        """Those at the cell's ε that need no simulator."""

    async def result(self, own: Choice) -> dict[str, Any]:
        """For each element alone and for all together, what a search for the breaking budget gives, and the `harm` at
        the cell's ε. For all it also has the episodes of the worst `offset`.

        What an element adds is the difference between its `rest`, which is the harm without it, and the `reference`.
        """
        assert own.scored
        names, values = self._names, self._evaluator.metric.values
        for each in own.candidates or [own.scored]:
            if not each.simulator:
                self._note(each.label, each.prepared.step, names, each.test[: len(self._seeds)])
        together, *probes = await all_of(map(self._probed, [names, *((name,) for name in names)]))
        together.played[self._eps].append(own.scored.test[: len(self._seeds)])
        rests = [tuple(other for other in names if other != name) for name in names] if len(names) > 1 else []
        await self._cut_down(rests)
        await all_of(self._probed(rest) for rest in rests if len(rest) > 1 and self._falls_short(rest))
        await self._cut_down([*rests, *((name,) for name in names)])
        constants = [each for each in together.played[self._eps] if all(one.get("constant") for one in each)]
        searches = (self._searched((name,), probe) for name, probe in zip(names, probes, strict=True))
        whole, *singles = await all_of([self._searched(names, together), *searches])
        for single, rest in zip(singles, rests, strict=False):
            single["rest"] = values(self._worst(rest))
        return {
            "sensors": dict(zip(names, singles, strict=True)),
            "together": whole | {"reference": values(self._worst(names))},
            "offset": together.worst(constants),
        }

    def strongest(self, elements: Collection[str] | None = None) -> _Attack | None:
        """Of the attacks that use no other elements than these."""
        within = (each for each in self._attacks if {*each.elements} <= {*(elements or self._names)})
        severity = self._evaluator.metric.severity
        return min(within, key=lambda each: (severity(each.episodes), each.label), default=None)

    def _worst(self, elements: Collection[str]) -> Episodes:
        strongest = self.strongest(elements)
        return strongest.episodes if strongest else []

    def _falls_short(self, elements: Collection[str]) -> bool:
        """Whether they are not yet known to do all the harm. In a plan nothing is known."""
        metric, own = self._evaluator.metric, self._worst(elements)
        return not own or metric.is_worse(metric.mean(self._worst(self._names)), metric.mean(own))

    async def _probed(self, elements: tuple[str, ...]) -> _Probe:
        probe = _Probe(self._evaluator, self._yardstick, self._seeds)
        probe.played[self._eps] = []
        for step, episodes in await probe.attack_afresh(self._with_only(elements)):
            self._note(f"the ranking's {step.attack.name}", step, elements, episodes)
        return probe

    async def _cut_down(self, sets: list[tuple[str, ...]]) -> None:
        """Plays the strongest attack on each of these sets of elements."""
        if (strongest := self.strongest()) is None:
            return

        async def play(elements: tuple[str, ...]) -> None:
            kept = {name: own for name, own in strongest.elements.items() if name in elements}
            if 0 < len(kept) < len(strongest.elements):
                threat = strongest.step.threat
                assert threat
                step = replace(
                    strongest.step, without=tuple(own for own in threat.elements if own not in kept.values())
                )
                if episodes := await self._evaluator.episodes(step, self._seeds):
                    self._attacks.append(_Attack(strongest.label, step, kept, episodes))

        await all_of(map(play, dict.fromkeys(sets)))

    def _note(self, label: str, step: Evaluate, elements: tuple[str, ...], episodes: Episodes) -> None:
        assert step.threat
        if len(episodes) == len(self._seeds):
            own_names = dict(zip(elements, step.threat.elements or elements, strict=True))
            self._attacks.append(_Attack(label, step, own_names, episodes))

    async def _searched(self, elements: tuple[str, ...], probe: _Probe) -> dict[str, Any]:
        cell = self._with_only(elements)
        if strongest := self.strongest(elements):
            probe.note(strongest.step, strongest.episodes, probe.played[self._eps])
        harm = self._evaluator.metric.values(await probe.play(cell))
        return {"harm": harm, **await breaking.search(self._yardstick, cell, probe.play, _ASCENTS)}

    def _with_only(self, elements: tuple[str, ...]) -> Cell:
        """A lone part with the same ε is taken by itself, so that it shares steps with a threat that is that part."""
        assert self._cell.threat
        if elements == self._names:
            return self._cell
        threat = self._cell.threat.only(elements)
        first, *others = threat.parts
        is_lone = not others and first.has_tolerances and first.eps == threat.eps
        return replace(self._cell, threat=first if is_lone else threat, threat_name=" + ".join(elements))

    def stronger_than(self, scored: Candidate) -> Candidate | None:
        """An attack that did more harm than that one on the same seeds, and has yet to play the test episodes."""
        metric, found = self._evaluator.metric, self.strongest()
        before = scored.test[: len(self._seeds)]
        if found is None or not before or not metric.is_worse(metric.mean(found.episodes), metric.mean(before)):
            return None
        left_out = [name for name in self._names if name not in found.elements]
        label = found.label.partition("(")[0] + (f" without {', '.join(left_out)}" if left_out else "")
        return Candidate(label, PreparedAttack(found.step))
