"""The driver that ranks a threat's elements: by their harm alone, and by what each adds to the rest."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from feint.attacks import SingleAttack
from feint.attacks.auto import Auto
from feint.suite.drivers.attack import Candidate, Choice
from feint.suite.drivers.auto import Field
from feint.suite.drivers.breaking import Yardstick
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack
from feint.suite.drivers.shrinking import Shrinking
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.evaluate import Evaluate

VERSION = 4
_ASCENTS = 3
"""Each multiplies ε by four."""
_SHARE_OF_AN_ELEMENT = 1 / 8
"""Of `auto`'s budget, at each rung. Its searches go on from those for all the elements."""
_SHORT_OFFSET = {"offset": {"rounds": 1, "train_steps": 60_000, "horizon": 120}}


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
        self._auto = cell.attack.attack if isinstance(cell.attack.attack, Auto) else Auto()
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
        together = Shrinking(self._evaluator, self._cell, self._auto, self._yardstick, self._seeds)
        found = await together.after(own)
        self._take(names, found)
        offset = await self._worst_constant(found)
        rests = [tuple(other for other in names if other != name) for name in names] if len(names) > 1 else []
        alone = {(name,): self._shrinking((name,)) for name in names} if rests else {}
        await all_of(self._attacked(one, shrinking, together.field) for one, shrinking in alone.items())
        await self._cut_down(rests)
        short = [rest for rest in rests if len(rest) > 1 and self._falls_short(rest)]
        await all_of(self._attacked(rest, self._shrinking(rest), together.field) for rest in short)
        await self._cut_down([*rests, *alone])
        whole, *singles = await all_of(self._searched(*pair) for pair in [(names, together), *alone.items()])
        singles = singles or [dict(whole)]
        for single, rest in zip(singles, rests, strict=False):
            single["rest"] = values(self._worst(rest))
        return {
            "sensors": dict(zip(names, singles, strict=True)),
            "together": whole | {"reference": values(self._worst(names))},
            "offset": offset,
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

    def _shrinking(self, elements: tuple[str, ...]) -> Shrinking:
        cell = self._with_only(elements)
        return Shrinking(self._evaluator, cell, self._auto, self._yardstick, self._seeds, _SHARE_OF_AN_ELEMENT)

    async def _attacked(self, elements: tuple[str, ...], shrinking: Shrinking, earlier: Field | None) -> None:
        self._take(elements, await shrinking.at_its_own_eps(earlier))

    def _take(self, elements: tuple[str, ...], found: list[Candidate]) -> None:
        for each in (each for each in found if not each.simulator):
            self._note(f"the ranking's {each.label}", each.prepared.step, elements, each.test)

    async def _worst_constant(self, found: list[Candidate]) -> Episodes:
        """If the victim fell before any was sought, one is sought now."""
        constants = [each.test for each in found if each.test and all(one.get("constant") for one in each.test)]
        cell = replace(
            self._cell,
            attack=SingleAttack(_SHORT_OFFSET).sized(self._cell.victim.pixels, self._cell.usable),
            loaded=None,
        )
        if not constants and not cell.why_not_applicable():
            step = (await self._evaluator.prepare(cell)).step
            constants = [await self._evaluator.episodes(step, self._seeds)]
            self._note("the ranking's offset", step, self._names, constants[0])
        return min(filter(None, constants), key=self._evaluator.metric.severity, default=[])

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

    async def _searched(self, elements: tuple[str, ...], shrinking: Shrinking) -> dict[str, Any]:
        if strongest := self.strongest(elements):
            shrinking.add(strongest.step, strongest.episodes)
        return {"harm": shrinking.harm, **await shrinking.result(_ASCENTS)}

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
