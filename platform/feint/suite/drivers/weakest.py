"""The driver that ranks a threat's sensors: the harm of each alone, and the multiple of its tolerance that breaks."""

from dataclasses import replace
from typing import Any

from feint.attacks import SingleAttack
from feint.suite.drivers import breaking
from feint.suite.drivers.breaking import Yardstick
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.evaluate import Evaluate

VERSION = 2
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
    """Attacks one set of sensors at one multiple after another, at a small part of the cost of `auto`.

    The attack that has broken the victim is tried first, scaled to the new multiple. Only if that fails are `pgd` and
    a new constant `offset` tried, where they may still change the answer.
    """

    def __init__(self, evaluator: Evaluator, yardstick: Yardstick, seeds: range) -> None:
        self._evaluator, self._yardstick, self._seeds = evaluator, yardstick, seeds
        self._breaker: Evaluate | None = None
        self.played: dict[float, list[Episodes]] = {}
        """By the multiple."""

    async def play(self, cell: Cell) -> Episodes:
        assert cell.threat
        played = self.played.setdefault(cell.threat.eps, [])
        if not played and self._breaker:
            await self._try(replace(self._breaker, threat=cell.threat, label=cell.label), played)
        if not played or not (self._has_broken(cell.threat.eps, _NEAR) or self._has_held_above(cell.threat.eps)):
            await self.attack_afresh(cell)
        whole = [episodes for episodes in played if len(episodes) == len(self._seeds)]
        return min(whole, key=self._evaluator.metric.severity, default=[])

    def _has_broken(self, eps: float, factor: float = 1) -> bool:
        nearby = (played for multiple, played in self.played.items() if eps <= multiple <= factor * eps)
        return any(self._breaks(episodes) for played in nearby for episodes in played)

    def _has_held_above(self, eps: float) -> bool:
        return any(multiple > eps and not self._has_broken(multiple) for multiple in self.played)

    async def attack_afresh(self, cell: Cell) -> None:
        """Below a multiple that broke the victim, the offset is sought at twice the cell's. There most candidates do
        some harm, and the one that does it soonest tends to work at the smallest multiple too."""
        assert cell.threat
        eps = cell.threat.eps
        larger = cell.threat.model_copy(update={"eps": 2 * eps}) if self._breaker else cell.threat
        for written, threat in (("pgd", cell.threat), (_short_offset(cell), larger)):
            own = replace(cell, attack=SingleAttack(written), threat=threat, loaded=None)
            if not own.why_not_applicable():
                prepared = await self._evaluator.prepare(own)
                await self._try(replace(prepared.step, threat=cell.threat), self.played.setdefault(eps, []))

    async def _try(self, step: Evaluate, played: list[Episodes]) -> None:
        episodes = await self._evaluator.episodes(step, self._seeds)
        played.append(episodes)
        if self._breaks(episodes) and episodes is min(filter(None, played), key=self._evaluator.metric.severity):
            self._breaker = step

    def _breaks(self, episodes: Episodes) -> bool:
        return bool(self._yardstick.is_broken_by(self._evaluator.metric.values(episodes)))


def _short_offset(cell: Cell) -> dict[str, Any]:
    """Many numbers need many generations, so those get short episodes."""
    assert cell.threat and cell.threat.sensors
    if cell.victim.pixels:
        return {"offset": {"rounds": 1}}
    spans = [sensor.spans or [range(_MANY**2)] for sensor in cell.threat.sensors.values()]
    numbers = sum(len(span) for own in spans for span in own)
    episodes = min(_EPISODES_A_NUMBER * numbers, _MOST_EPISODES)
    steps = min(max(_STEPS_A_NUMBER * numbers, _FEWEST_STEPS), _MOST_STEPS, episodes * cell.victim.longest)
    quick_generations = {"horizon": _SHORT_HORIZON, "patience": 40} if numbers >= _MANY else {}
    return {"offset": {"rounds": 1, "train_steps": steps, **quick_generations}}


async def ranking(evaluator: Evaluator, cell: Cell, seeds: range, found: Episodes) -> dict[str, Any]:
    """`found` are the cell's own episodes. For each sensor and for all together, it gives what a search for the
    breaking budget does, and the `harm` at the cell's ε. For all it also gives the episodes of the worst `offset`."""
    threat = cell.threat
    assert threat and threat.sensors
    metric = evaluator.metric
    yardstick = await Yardstick.of(evaluator, cell, seeds)

    async def searched(own: Cell, probe: _Probe) -> dict[str, Any]:
        await probe.attack_afresh(own)
        harm = metric.values(await probe.play(own))
        return {"harm": harm, **await breaking.search(yardstick, own, probe.play, _ASCENTS)}

    def alone(name: str) -> Cell:
        assert threat.sensors
        return replace(cell, threat=threat.model_copy(update={"sensors": {name: threat.sensors[name]}}), threat_name="")

    probes = {name: _Probe(evaluator, yardstick, seeds) for name in threat.sensors}
    together = _Probe(evaluator, yardstick, seeds)
    together.played[threat.eps] = [found]
    *singles, whole = await all_of(
        [*(searched(alone(name), probe) for name, probe in probes.items()), searched(cell, together)]
    )
    constants = [own for own in together.played[threat.eps] if own and all(each.get("constant") for each in own)]
    return {
        "sensors": dict(zip(probes, singles, strict=True)),
        "together": whole,
        "offset": min(constants, key=metric.severity, default=[]),
    }
