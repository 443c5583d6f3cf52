"""Searches each real episode for its worst plan, plays that, and searches again if the episode leaves it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feint.attacks.beam.guide import Guide
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import SEEDS, Incumbent, Plan, Search, replaying
from feint.rollout.scene import Scene

_FIRST_WIDTH = 8
_WIDENING = 4
_LEAST_WIDENING = 1.5
_ASTRAY = 0.05
"""The distance from a plan's expected state, in the deviations of its states, past which the plan is doubted."""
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
            for row, features in enumerate(self._guide.features(scene)):
                self._review(episodes[row], features, scene, row)
        scene.measures["simulated_steps"] = torch.tensor([episode.simulated for episode in episodes])
        scene.measures["late_gain"] = torch.tensor([float(episode.late_gain) for episode in episodes])
        pushes = []
        for episode in episodes:
            assert episode.plan
            episode.simulated = episode.late_gain = 0
            pushes.append(episode.plan.pushes[self._holds_played(episode, scene)])
        return self._pushes.propose(scene, torch.as_tensor(np.array(pushes)))

    def _holds_played(self, episode: _Episode, scene: Scene) -> int:
        return (scene.time - episode.began) // self._pushes.hold

    def _review(self, episode: _Episode, features: np.ndarray, scene: Scene, row: int) -> None:
        if episode.plan is None:
            self._search(episode, scene, row, self._work, self._first_guess, self._pushes.reach)
            return
        plan = episode.plan
        played = self._holds_played(episode, scene)
        miss = (features - plan.features[played - 1]) / (plan.features.std(0) + 1e-6)
        astray = np.sqrt(np.square(miss).mean()) > _ASTRAY
        episode.is_random |= played == 1 and not np.allclose(features, plan.features[0], 1e-3, 1e-4)
        wait = _FIRST_WAIT * 2 ** (episode.searches - 1) if episode.is_random else 0
        if played == len(plan.pushes) or (astray and scene.time - episode.began >= wait):
            work = _LATER_SHARE * self._work / (1 + episode.searches)
            # A search that stopped short of the plan's failure would give that up.
            reach = min(len(plan.pushes) - played, self._pushes.reach) if plan.ended == "terminated" else 0
            self._search(episode, scene, row, work, replaying(plan.pushes[played:]), reach)

    def _search(
        self, episode: _Episode, scene: Scene, row: int, work: float, incumbent: Incumbent | None, reach: float
    ) -> None:
        """Ever wider passes while the work lasts, the first with that `reach`. Each keeps the last one's plan."""
        assert scene.branch is not None
        draws = int(episode.rng.integers(SEEDS))
        width = min(_FIRST_WIDTH, self._widest)
        best: Plan | None = None
        while True:
            search = Search(self._pushes, self._guide, width, episode.rng)
            plan = search.run(scene.branch([row], [draws]), 2 * work if best else work, incumbent, 0 if best else reach)
            work -= search.simulated
            episode.simulated += search.simulated
            gain = max(best.earned - plan.earned, 0) if best and plan.ended else 0
            if best is None or gain:
                best = plan
            incumbent = replaying(best.pushes)
            wider = int(min(_WIDENING * width, work / search.simulated * width, self._widest))
            if not search.crowded or wider < _LEAST_WIDENING * width:
                break
            width = wider
        episode.late_gain = 0 if episode.plan else gain
        episode.plan = best
        episode.began = scene.time
        episode.searches += 1
