"""Searches each real episode for its worst plan, plays that, and searches again if the episode leaves it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.guide import Guide
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import SEEDS, Incumbent, Plan, Search, replaying, run_together
from feint.rollout.scene import Scene

_Passes: TypeAlias = Iterator[tuple[int, Search]]
"""Searches of one episode, with the seed of their copies. Each has run before the next is asked for."""
_FIRST_WIDTH = 8
_WIDENING = 4
_LEAST_WIDENING = 1.5
_WIDEST_GUIDED = 32
_ASTRAY = 0.005
"""The distance from a plan's expected state, in the deviations of its states, past which the plan is doubted.
Where a plan balances the victim on an unstable course, a greater one may be past mending."""
_REGAINED = 0.005
"""Of what was left of a plan. A new one that is as bad but for this share needs no wider pass."""
_FIRST_WAIT = 32
"""Steps before a new search in a random episode. It doubles each time, since such an episode leaves any plan."""
_LATER_SHARE = 0.5
"""Of the work, that an episode's later searches may take, divided by how many it has had."""


@dataclass
class _Episode:
    """What is kept of a real one from step to step."""

    rng: np.random.Generator
    plan: Plan | None = None
    began: int = 0
    """The step at which the plan did."""
    searches: int = 0
    is_random: bool = False
    """Whether it has left a plan at once. If it leaves one only later, rounding has grown, which a search mends."""
    simulated: int = 0
    """Since that was last reported, as is the next."""
    late_gain: float = 0
    """By how much the widest pass of the first search lowered the return."""


class Follower:
    def __init__(self, pushes: Pushes, guide: Guide, work: int, widest: int, first_guess: Incumbent | None) -> None:
        self._pushes, self._guide, self._work, self._widest = pushes, guide, work, widest
        self._first_guess = first_guess
        self._episodes: dict[int, _Episode] = {}

    def propose(self, scene: Scene) -> Tensor:
        places = scene.episodes.tolist()
        if scene.time == 0:
            seeds = (scene.noise.uniform() * SEEDS).long().tolist()
            self._episodes = {
                place: _Episode(np.random.default_rng(seed)) for place, seed in zip(places, seeds, strict=True)
            }
        episodes = [self._episodes[place] for place in places]
        if scene.time % self._pushes.hold == 0:
            features = self._guide.features(scene)
            self._run(scene, [self._reviewed(*pair, scene.time) for pair in zip(episodes, features, strict=True)])
        scene.measures["simulated_steps"] = torch.tensor([episode.simulated for episode in episodes])
        scene.measures["late_gain"] = torch.tensor([float(episode.late_gain) for episode in episodes])
        pushes = []
        for episode in episodes:
            assert episode.plan
            episode.simulated = episode.late_gain = 0
            pushes.append(episode.plan.pushes[self._holds_played(episode, scene.time)])
        return self._pushes.propose(scene, torch.as_tensor(np.array(pushes)))

    def _holds_played(self, episode: _Episode, time: int) -> int:
        return (time - episode.began) // self._pushes.hold

    def _run(self, scene: Scene, passes: list[_Passes]) -> None:
        """The first pass of every row that wants one, then the second, and so on."""
        assert scene.branch is not None
        while wanted := [(row, *asked) for row, own in enumerate(passes) if (asked := next(own, None))]:
            for start in range(0, len(wanted), self._pushes.at_once):
                rows, draws, searches = zip(*wanted[start : start + self._pushes.at_once], strict=True)
                run_together(searches, scene.branch(list(rows), draws))

    def _reviewed(self, episode: _Episode, features: np.ndarray, time: int) -> _Passes:
        """None, if its plan still holds."""
        if episode.plan is None:
            yield from self._search(episode, time, self._work, self._first_guess, self._pushes.reach)
            return
        plan = episode.plan
        played = self._holds_played(episode, time)
        miss = features - plan.features[played - 1]
        astray = miss.any() and np.sqrt(np.square(miss / (plan.features.std(0) + 1e-6)).mean()) > _ASTRAY
        episode.is_random |= played == 1 and not np.allclose(features, plan.features[0], 1e-3, 1e-4)
        wait = _FIRST_WAIT * 2 ** (episode.searches - 1) if episode.is_random else 0
        if played == len(plan.pushes) or (astray and time - episode.began >= wait):
            work = _LATER_SHARE * self._work / (1 + episode.searches)
            rest = plan.after(played)
            # A search that stopped short of the plan's failure would give that up.
            reach = min(len(rest.pushes), self._pushes.reach) if plan.ended == "terminated" else 0
            tracked = rest if len(rest.pushes) and not episode.is_random else None
            yield from self._search(episode, time, work, replaying(rest.pushes), reach, tracked)

    def _guide_at(self, width: int) -> Guide:
        """A critic that has seen no failure knows only the usual courses. The narrower passes have followed those."""
        explores = width > _WIDEST_GUIDED and self._pushes.listed is not None and not self._guide.failures
        return self._guide.without_critic() if explores else self._guide

    def _search(
        self,
        episode: _Episode,
        time: int,
        work: float,
        incumbent: Incumbent | None,
        reach: float,
        tracked: Plan | None = None,
    ) -> _Passes:
        """Ever wider passes while the work lasts, the first with that `reach`. Each keeps the last one's plan."""
        draws = int(episode.rng.integers(SEEDS))
        width = min(_FIRST_WIDTH, self._widest)
        best: Plan | None = None
        while True:
            most_steps, depth = (2 * work, 0) if best else (work, reach)
            search = Search(
                self._pushes, self._guide_at(width), width, episode.rng, most_steps, incumbent, depth, tracked
            )
            yield draws, search
            plan = search.plan
            work -= search.simulated
            episode.simulated += search.simulated
            gain = max(best.earned - plan.earned, 0) if best and plan.ended else 0
            if best is None or gain:
                best = plan
            incumbent = replaying(best.pushes)
            wider = int(min(_WIDENING * width, work / search.simulated * width, self._widest))
            if not search.crowded or wider < _LEAST_WIDENING * width or (tracked and _has_regained(best, tracked)):
                break
            width = wider
        episode.late_gain = 0 if episode.plan else gain
        episode.plan = best
        episode.began = time
        episode.searches += 1


def _has_regained(plan: Plan, tracked: Plan) -> bool:
    return bool(plan.ended and tracked.ended) and plan.earned <= tracked.earned + _REGAINED * abs(tracked.earned)
