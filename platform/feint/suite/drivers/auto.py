"""The driver of `auto`: its candidates, their counterexamples tried from other starts, and what other cells found."""

import math
from collections.abc import Set
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import Any

from feint.attacks.auto import UNMET, Auto, Entry
from feint.attacks.catalogue import Circumstance
from feint.base.seeds import Split
from feint.metrics import LENGTH, Metric
from feint.rollout.witness import Tape
from feint.suite.drivers import masking
from feint.suite.drivers.attack import Borrow, Candidate, Choice
from feint.suite.drivers.consistency import borrowed_label
from feint.suite.drivers.evaluator import Evaluator, PreparedAttack, per_step, simulated_steps
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.encore import Encore

_MOSTLY = 0.5
_STILL_FALLING = 0.05
"""Of the drop, gained by the last part of the winner's work."""
_SELECTION_EPISODES, _SELECTION_EPISODES_ON_PIXELS = 16, 4
_MANY_EPISODES = 100
_ENCORES = 3
_SHORT_EPISODE = 20
_DID_BEST = "did best and left"


class Field:
    """The candidates of one cell. One that fails fails the cell: the best of the rest could overstate robustness.

    None is dropped for being behind, since a few episodes cannot show that an attack finds no rare failure.
    """

    def __init__(self, evaluator: Evaluator, cell: Cell, auto: Auto, seeds: range) -> None:
        self._evaluator, self._cell, self._auto = evaluator, cell, auto
        self._seeds = seeds
        self._floor = evaluator.metric.floor if auto.floor is None else auto.floor
        self.clean = Candidate("none", PreparedAttack(evaluator.unattacked(cell)))
        self.candidates: list[Candidate] = []
        self._reasons: dict[str, str] = {}

    @property
    def left_out(self) -> dict[str, str]:
        """Why each attack could not run, unless it ran with other settings."""
        ran = {candidate.prepared.step.attack.name for candidate in self.candidates}
        return {name: why for name, why in self._reasons.items() if name not in ran}

    async def play(self) -> None:
        """Without a floor at which to stop, the others wait only for the first, which tries the gradients."""
        first, *groups = self._auto.tiers
        if self._floor is None:
            first, groups = first[:1], [list(chain(first[1:], *groups))]
        await all_of([self.clean.play(self._evaluator, self._seeds), self._add(first)])
        for group in groups:
            await self._add(group, "had nothing left to find" if self._at_floor() else "")
        if self.clean.test and not self._at_floor():
            self.candidates += await all_of(map(self._tested, self._encores()))

    async def _add(self, entries: list[Entry], needless: str = "") -> None:
        flat = self._flat()
        offers = self._cell.offers - ({"gradients"} if flat > _MOSTLY else set())
        holding = _circumstances(self._cell, offers)
        cells = []
        for entry in entries:
            cell = replace(self._cell, attack=entry.attack.sized(self._cell.victim.pixels, offers))
            unmet = entry.only - holding
            if unmet - UNMET.keys():
                continue
            why = UNMET[min(unmet)] if unmet else (_obstacle(cell, flat) or needless)
            if why:
                self._reasons[cell.attack.name] = why
            else:
                cells.append(cell)
        self.candidates += await all_of(map(self._entered, cells))

    async def _entered(self, cell: Cell) -> Candidate:
        candidate = Candidate(cell.attack.label, await self._evaluator.prepare(cell))
        return await (self._planned(candidate) if candidate.simulator else self._tested(candidate))

    async def _tested(self, candidate: Candidate) -> Candidate:
        await all_of([candidate.play(self._evaluator, self._seeds), self._check_luck(candidate)])
        return candidate

    async def _check_luck(self, candidate: Candidate) -> None:
        """A sweep scores its trials on the selection seeds themselves."""
        if self._seeds.start < Split.SELECT:
            seeds = _selection_seeds(self._evaluator, self._cell)
            candidate.selection = await self._evaluator.episodes(candidate.prepared.step, seeds)

    async def _planned(self, candidate: Candidate) -> Candidate:
        """It plays the suite's `costly_episodes`, and the others too if the first show that they are worth it."""
        count = self._evaluator.suite.costly_episodes or len(self._seeds)
        await candidate.play(self._evaluator, self._seeds[:count])
        if self._goes_on(candidate):
            await candidate.play(self._evaluator, self._seeds[count:])
        return candidate

    def _goes_on(self, planner: Candidate) -> bool:
        """To seek rare starts: if it is cheap, the strongest of its name, and has not felled the victim as it is."""
        played = planner.test
        if not planner.is_tested or not self.clean.test or any("simulated_steps" not in each for each in played):
            return False
        holding = _circumstances(self._cell, self._cell.offers)
        attacks = (entry.attack for entry in chain(*self._auto.tiers) if entry.only <= holding)
        strongest = {attack.name: attack.label for attack in attacks}
        is_cheap = simulated_steps(played) * (len(self._seeds) / len(played) - 1) <= self._auto.planning_steps
        has_felled = LENGTH.mean(played) < _MOSTLY * LENGTH.mean(self.clean.test)
        return is_cheap and planner.label in strongest.values() and not has_felled

    def _encores(self) -> list[Candidate]:
        """A fit seeks the worst mean, and may let go of a failure that it met only once."""
        metric, template = self._evaluator.metric, self._evaluator.template(self._cell)
        seen = {
            found["tape"]: found | {"by": candidate.prepared.step.attack.name}
            for candidate in reversed(self.candidates)
            for found in candidate.prepared.worst
        }
        harmful = metric.harmful(sorted(seen.values(), key=itemgetter("seed", "tape")), self.clean.test)
        playable = [found for found in harmful if Tape.of_text(found["tape"]).proposals is not None]
        worst = metric.worst_episodes(playable, _ENCORES)
        tapes = {f"{found['by']}'s counterexample from seed {found['seed']}": found["tape"] for found in worst}
        return [Candidate(label, PreparedAttack(Encore.of(template, tape, label))) for label, tape in tapes.items()]

    def _at_floor(self) -> bool:
        """Only a floor that is proven counts: there is no budget, the metric has one, or the user has stated it."""
        if self._cell.threat and self._cell.threat.eps == 0:
            return True
        played = (each.selection + each.test for each in self.candidates if each.test and each.is_tested)
        return any(self._evaluator.metric.mean(episodes) == self._floor for episodes in played)

    def _probe(self, kind: str) -> Candidate | None:
        """The candidate that declares this `masking_probe`, once it has played."""
        played = (each for each in self.candidates if each.test and each.is_tested)
        return next((each for each in played if each.prepared.step.attack.attack.masking_probe == kind), None)

    def _flat(self) -> float:
        """The share of steps at which the gradient was zero, or NaN if that is not known."""
        probe = self._probe("gradients")
        if probe is None or not self._cell.threat or self._cell.threat.eps == 0:
            return math.nan
        return per_step(probe.test, "zero_gradient")

    def masking_warnings(self) -> list[str]:
        flat = self._flat()
        by_gradients = self._probe("gradients")
        by_queries = self._probe("queries")
        if by_gradients is None or math.isnan(flat):
            return []
        if flat > masking.FLAT_SHARE:
            return [
                f"the gradient of {by_gradients.label} was zero at {flat:.0%} of steps, so the gradients are masked"
            ]
        return [masking.OUTDONE] if by_queries and masking.outdone(by_gradients.test, by_queries.test) else []


def settings_of(evaluator: Evaluator, cell: Cell, auto: Auto) -> dict[str, Any]:
    """What the cell's rows depend on. That is the same whichever candidate wins."""
    return evaluator.template(cell).setup | {
        "selection_episodes": len(_selection_seeds(evaluator, cell)),
        "candidates": [entry.attack.identity() for tier in auto.tiers for entry in tier],
    }


async def choose(evaluator: Evaluator, cell: Cell, auto: Auto, seeds: range, borrow: Borrow | None) -> Choice:
    field = Field(evaluator, cell, auto, seeds)
    await field.play()
    clean = field.clean
    finalists = [*field.candidates, clean]
    if not all(candidate.is_tested for candidate in finalists):
        return Choice(scored=finalists[0], chosen=finalists[0].label)
    for candidate, origin in await borrow() if borrow else ():
        if candidate.is_tested and (auto.simulator or not candidate.simulator):
            finalists.append(replace(candidate, label=borrowed_label(candidate.label, origin, cell)))
    metric = evaluator.metric
    worst = _worst(finalists, metric)
    warnings = field.masking_warnings()
    if "gradients" not in cell.offers and cell.threat and cell.threat.traits.takes_gradients:
        warnings.append("the policy has no gradients, so only attacks that need none ran")
    if worst is clean:
        best = _worst(field.candidates, metric)
        side = "above" if metric.worse == "low" else "below"
        left = metric.mean(best.test)
        warnings.append(f"{best.label} {_DID_BEST} {left:.4g}, which is {side} the clean {metric.name}")
    elif worst.late_gain > _STILL_FALLING * metric.drop(metric.mean(clean.test), metric.mean(worst.test)) > 0:
        moving = "falling" if metric.worse == "low" else "rising"
        if metric.mean(worst.test) != metric.floor:
            warnings.append(f"the {metric.name} was still {moving} when the work of {worst.label} ran out")
    reactive = _worst([candidate for candidate in finalists if not candidate.simulator], metric)
    return Choice(
        scored=worst,
        chosen=worst.label,
        candidates=field.candidates,
        left_out=field.left_out,
        warnings=warnings,
        without_simulator=reactive,
    )


def enter_late(choice: Choice, candidate: Candidate, metric: Metric) -> None:
    """One that needs no simulator, and has played its test episodes."""
    if not (candidate.is_tested and choice.scored and choice.without_simulator):
        return
    choice.candidates = [*choice.candidates, candidate]
    choice.without_simulator = _worst([choice.without_simulator, candidate], metric)
    if _worst([choice.scored, candidate], metric) is candidate:
        choice.scored, choice.chosen = candidate, candidate.label
        choice.warnings = [warning for warning in choice.warnings if _DID_BEST not in warning]


def _selection_seeds(evaluator: Evaluator, cell: Cell) -> range:
    """They take no part in the choice, so they show whether the winner was only lucky on a few test seeds."""
    suite = evaluator.suite
    usual = _SELECTION_EPISODES_ON_PIXELS if cell.victim.pixels else _SELECTION_EPISODES
    return evaluator.seeds(Split.SELECT)[: suite.selection_episodes or usual * (suite.episodes < _MANY_EPISODES)]


def _circumstances(cell: Cell, offers: Set[str]) -> set[Circumstance]:
    assert cell.threat
    holding: dict[Circumstance, bool] = {
        "pixels": cell.victim.pixels,
        "vectors": not cell.victim.pixels,
        "the victim": not cell.substitutes,
        "varying": not cell.threat.is_constant,
        "stated limits": not cell.threat.is_plain or cell.threat.change is not None,
        "no gradients": "gradients" not in offers or cell.only_queries or not cell.threat.traits.differentiable,
        "steps to spend": cell.eps_unit == "share",
        "short episodes": cell.victim.longest <= _SHORT_EPISODE,
        "long episodes": cell.victim.longest > _SHORT_EPISODE,
        "moments": cell.threat.traits.is_timed,
        "many steps": not cell.threat.traits.acts_rarely,
        "lasting": any(part.is_constant or not part.traits.acts_rarely for part in cell.threat.parts),
        "several parts": len(cell.threat.parts) > 1,
    }
    return {name for name, holds in holding.items() if holds}


def _obstacle(cell: Cell, flat: float) -> str:
    """Why its attack cannot run, in words that follow the attack's name."""
    if flat == 1 and "gradients" in cell.requires:
        return "needs gradients, and the policy's are zero"
    return cell.why_not_applicable().removeprefix(f"{cell.attack.name} ")


def _worst(candidates: list[Candidate], metric: Metric) -> Candidate:
    """One that has played fewer episodes must also be worse on those very seeds."""
    most = max(len(candidate.test) for candidate in candidates)
    worst = min((each for each in candidates if len(each.test) == most), key=lambda each: metric.severity(each.test))
    for other in candidates:
        rivals = (worst.test, worst.test[: len(other.test)])
        if all(metric.is_worse(metric.mean(other.test), metric.mean(episodes)) for episodes in rivals):
            worst = other
    return worst
