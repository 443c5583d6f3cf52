"""The driver of `auto`: its one-step attacks, its searches, their counterexamples, and what other cells found."""

import math
from collections.abc import Callable, Set
from dataclasses import replace
from operator import itemgetter
from typing import Any

from feint.attacks.auto import UNMET, Auto, Entry
from feint.attacks.catalogue import Circumstance
from feint.base.seeds import Split
from feint.metrics import LENGTH, Metric
from feint.rollout.witness import Tape
from feint.simulators.games import survey_of
from feint.suite.drivers import masking
from feint.suite.drivers.attack import Borrow, Candidate, Choice
from feint.suite.drivers.consistency import borrowed_label
from feint.suite.drivers.evaluator import Episodes, Evaluator, PreparedAttack, per_step, simulated_steps
from feint.suite.drivers.rounds import Rounds
from feint.suite.drivers.searches import Search
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.encore import Encore

_MOSTLY = 0.5
_STILL_FALLING = 0.05
"""Of the drop, gained by the last part of the winner's work."""
_NEAR = 1.5
"""A multiple of the errors."""
_SELECTION_EPISODES, _SELECTION_EPISODES_ON_IMAGES = 16, 4
_PLANNED_EPISODES, _PLANNED_EPISODES_ON_IMAGES = 10, 2
_FEW_EPISODES, _MANY_EPISODES = 32, 100
_ENCORES = 3
_SELECTION_GAMES = 1000
_SOME_VIEWS, _ALL_VIEWS = 0.1, 0.95
"""Shares of an opponent's views that come again."""
_DID_BEST = "did best and left"


class Field:
    """The candidates of one cell. One that fails fails the cell: the best of the rest could overstate robustness.

    None is dropped for being behind, since a few episodes cannot show that an attack finds no rare failure.
    """

    def __init__(
        self, evaluator: Evaluator, cell: Cell, auto: Auto, seeds: range, earlier: "Field | None" = None
    ) -> None:
        """Its searches go on from those of an `earlier` field, which had another ε or more elements."""
        self._evaluator, self._cell, self._auto = evaluator, cell, auto
        self._seeds, self._earlier = seeds, earlier
        self._floor = evaluator.metric.floor if auto.floor is None else auto.floor
        self.clean = Candidate("none", PreparedAttack(evaluator.unattacked(cell)))
        self.candidates: list[Candidate] = []
        self.searches: list[Search] = []
        self._reasons: dict[str, str] = {}

    @property
    def left_out(self) -> dict[str, str]:
        """Why each attack could not run, unless it ran with other settings."""
        ran = {candidate.prepared.step.attack.name for candidate in self.candidates}
        return {name: why for name, why in self._reasons.items() if name not in ran}

    async def play(
        self, steps: Callable[[int], float] = float, is_enough: Callable[[Episodes], bool] | None = None
    ) -> None:
        """With the `steps` that `auto`'s budget allows here, until some test episodes are enough or at the floor.

        The first attack tries the gradients. The searches wait for the others only if those may be enough.
        """
        enough = is_enough or self._at_floor
        first, *others = (entry for entry in self._auto.entries if not entry.tried.weight)
        await all_of([self.clean.play(self._evaluator, self._seeds), self._add([first])])
        if self._floor is None and not is_enough:
            await all_of([self._add(others), self._search(steps, enough)])
        else:
            await self._add(others)
            await self._search(steps, enough)
        order = [entry.attack.name for entry in self._auto.entries]
        self.candidates.sort(key=lambda each: order.index(each.prepared.step.attack.name))
        if self.clean.test and not self._has(enough) and not self._cell.has_opponent:
            self.candidates += await all_of(map(self._tested, self._encores()))

    def _has(self, is_enough: Callable[[Episodes], bool]) -> bool:
        if self._cell.threat and self._cell.threat.eps == 0:
            return True
        return any(is_enough(each.test) for each in self.candidates if each.test and each.is_tested)

    def _at_floor(self, episodes: Episodes) -> bool:
        """Only a floor that is proven counts: the metric has one, or the user has stated it."""
        return self._evaluator.metric.mean(episodes) == self._floor

    def _cell_of(self, entry: Entry) -> Cell | None:
        """None if the attack cannot run here."""
        flat = self._flat()
        usable = self._cell.usable - ({"gradients"} if flat > _MOSTLY else set())
        cell = replace(self._cell, attack=entry.attack.sized(self._cell.victim.pixels, usable), loaded=None)
        unmet = entry.tried.only - _circumstances(self._cell, usable)
        if unmet - UNMET.keys():
            return None
        if why := UNMET[min(unmet)] if unmet else _obstacle(cell, flat):
            self._reasons[cell.attack.name] = why
        return None if why else cell

    async def _add(self, entries: list[Entry]) -> None:
        async def entered(cell: Cell) -> Candidate:
            return await self._tested(Candidate(cell.attack.label, await self._evaluator.prepare(cell)))

        found = await all_of(map(entered, filter(None, map(self._cell_of, entries))))
        self.candidates += found

    async def _tested(self, candidate: Candidate) -> Candidate:
        await candidate.play(self._evaluator, self._seeds)
        return candidate

    async def check_luck(self, winner: Candidate) -> None:
        """Where test episodes are few, the selection seeds show whether it was only lucky on them."""
        suite = self._evaluator.suite
        is_wanted = suite.selection_episodes or suite.episodes < _MANY_EPISODES
        if is_wanted and winner in self.candidates and not (winner.selection or winner.simulator):
            seeds = _selection_seeds(self._evaluator, self._cell, self._seeds)
            winner.selection = await self._evaluator.episodes(winner.prepared.step, seeds)

    async def _search(self, steps: Callable[[int], float], is_enough: Callable[[Episodes], bool]) -> None:
        async def ends_it(record: Candidate) -> bool:
            judged = record.selection or record.test
            if judged and is_enough(judged):
                await self._finish(record)
            return bool(record.test) and record.is_tested and is_enough(record.test)

        self.searches = self.new_searches()
        planned = self._seeds[: _PLANNED_EPISODES_ON_IMAGES if self._cell.victim.large_images else _PLANNED_EPISODES]
        planned = planned[: self._evaluator.suite.costly_episodes]
        selection = _selection_seeds(self._evaluator, self._cell, self._seeds)
        rounds = Rounds(self._evaluator, self._auto, self.searches, selection, planned)
        if not self._has(is_enough):
            await rounds.play(steps, ends_it)
        ran = [search for search in self.searches if search.records]
        found = await all_of(self._best_of(search, rounds) for search in ran)
        self.candidates += found
        why = "had nothing left to find" if self._has(is_enough) else "had no turn within the budget"
        self._reasons |= {search.cell.attack.name: why for search in self.searches if not search.records}

    def new_searches(self) -> list[Search]:
        """Those that can run here."""
        entries = (entry for entry in self._auto.entries if entry.tried.weight)
        return [self._search_of(cell, entry) for entry in entries if (cell := self._cell_of(entry))]

    def _search_of(self, cell: Cell, entry: Entry) -> Search:
        assert cell.threat
        earlier = self._earlier
        for search in earlier.searches if earlier else ():
            if search.tried is entry.tried and search.cell.threat:
                return search.moved_to(cell, search.cell.threat.meaning() == cell.threat.meaning())
        return Search(cell, entry.tried)

    async def _finish(self, record: Candidate) -> None:
        """It plays the test episodes that it lacks. For a planner those are only the suite's `costly_episodes`."""
        count = (record.simulator and self._evaluator.suite.costly_episodes) or len(self._seeds)
        await record.play(self._evaluator, self._seeds[record.asked : count])

    async def _best_of(self, search: Search, rounds: Rounds) -> Candidate:
        """Where test episodes are few, every record plays them, so that a larger budget is never kinder."""
        metric = self._evaluator.metric
        all_play = len(self._seeds) <= _FEW_EPISODES and not search.plans
        records = search.records if all_play else search.records[-1:]
        await all_of(map(self._finish, records))
        best = min(reversed(records), key=lambda each: metric.severity(each.test) if each.test else (0, 0))
        if search.plans and self._goes_on(best, rounds):
            await best.play(self._evaluator, self._seeds[best.asked :])
        beaten = sum(simulated_steps(each.test) for each in records if each is not best)
        own = simulated_steps(best.selection or best.test[: len(rounds.planned)])
        return replace(
            best,
            prepared=replace(best.prepared, fits=search.fits, worst=search.worst),
            other_steps=search.played - own + beaten,
            progress=search.progress(metric),
            last_gain=search.last_gain,
        )

    def _goes_on(self, planner: Candidate, rounds: Rounds) -> bool:
        """To seek rare starts: if that is cheap, and it has not felled the victim as it is."""
        played = planner.test
        if not planner.is_tested or not self.clean.test or any("simulated_steps" not in each for each in played):
            return False
        cost = simulated_steps(played) * (len(self._seeds) / len(played) - 1)
        has_felled = LENGTH.mean(played) < _MOSTLY * LENGTH.mean(self.clean.test)
        return cost <= self._auto.steps() - rounds.spent and not has_felled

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
        "selection_episodes": len(_selection_seeds(evaluator, cell, range(0))),
        "candidates": [entry.attack.identity() for entry in auto.entries],
    }


async def choose(evaluator: Evaluator, cell: Cell, auto: Auto, seeds: range, borrow: Borrow | None) -> Choice:
    field = Field(evaluator, cell, auto, seeds)
    await field.play()
    clean = field.clean
    finalists = [*field.candidates, clean]
    if not all(candidate.is_tested for candidate in finalists):
        return Choice(scored=finalists[0], chosen=finalists[0].label)
    borrowed = [
        replace(candidate, label=borrowed_label(candidate.label, origin, cell))
        for candidate, origin in (await borrow() if borrow else ())
        if candidate.is_tested and (auto.simulator or not candidate.simulator)
    ]
    finalists += borrowed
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
    warnings += _near_misses(field.searches, metric.merit(metric.mean(worst.test)))
    reactive = _worst([candidate for candidate in finalists if not candidate.simulator], metric)
    await field.check_luck(reactive)
    return Choice(
        scored=worst,
        chosen=worst.label,
        candidates=field.candidates,
        borrowed=borrowed,
        left_out=field.left_out,
        warnings=warnings,
        without_simulator=reactive,
    )


def _near_misses(searches: list[Search], merit: float) -> list[str]:
    """A warning, if the victim has held with this merit, but an annealed search has nearly come down to its ε."""
    near = [each for each in searches if 1 < each.multiple <= _NEAR and not each.idle]
    multiples = [each.multiple for each in near if each.facts["has_seen_a_failure"] and merit >= each.facts["halfway"]]
    return (
        [f"it failed under {min(multiples):.2g} times these errors, and the search was still gaining"]
        if multiples
        else []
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


def _selection_seeds(evaluator: Evaluator, cell: Cell, scored: range) -> range:
    """They judge the rounds. A sweep scores its trials on the selection seeds, and so takes fitting seeds for that."""
    usual = _SELECTION_EPISODES_ON_IMAGES if cell.victim.large_images else _SELECTION_EPISODES
    usual = _SELECTION_GAMES if cell.victim.plays_short_games else usual
    split = Split.SELECT if scored.start < Split.SELECT else Split.FIT
    return split.seeds(evaluator.suite.seed, evaluator.suite.selection_episodes or usual)


def _circumstances(cell: Cell, offers: Set[str]) -> set[Circumstance]:
    assert cell.threat
    is_dense = cell.metric.floor is None and not (cell.victim.pixels or cell.victim.discrete)
    holding: dict[Circumstance, bool] = {
        "pixels": cell.victim.pixels,
        "vectors": not cell.victim.pixels,
        "cheap steps": not cell.victim.large_images,
        "costly steps": cell.victim.large_images,
        "the victim": not cell.substitutes,
        "varying": cell.threat.varies,
        "constant": cell.threat.is_constant,
        "steerable": not (cell.victim.pixels and cell.threat.traits.takes_gradients) or "gradients" in offers,
        "steps to spend": cell.eps_unit == "share",
        "moments": cell.threat.traits.is_timed,
        "many steps": not cell.threat.traits.acts_rarely,
        "lasting": any(part.is_constant or not part.traits.acts_rarely for part in cell.threat.parts),
        "dense": is_dense,
        "sparse": not is_dense,
    }
    if cell.has_opponent:
        repeated = survey_of(cell.victim.recipe).repeated
        holding = {
            "vectors": holding["vectors"],
            "few views": repeated > _SOME_VIEWS,
            "many views": repeated < _ALL_VIEWS,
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
