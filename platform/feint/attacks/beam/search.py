"""A beam search through one episode, on copies of the simulator."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from feint.attacks.beam.guide import Guide
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.survivors import stalled, survivors
from feint.rollout import collect
from feint.rollout.stepper import Stepper

SEEDS = 2**31

Incumbent: TypeAlias = Callable[[int, np.ndarray], np.ndarray | None]
"""A known way to attack: from the number of a hold and the state's features to its push, or None once it is over."""


def replaying(pushes: np.ndarray) -> Incumbent:
    return lambda hold, _: pushes[hold] if hold < len(pushes) else None


class Level(NamedTuple):
    """The nodes at one depth. Each is a push that was held from the state of its parent."""

    parents: np.ndarray
    pushes: np.ndarray
    gained: np.ndarray
    """By the victim, during that hold."""
    ended: np.ndarray
    """As in a `Transition`."""
    features: np.ndarray
    """Of the state reached, or zeros if the episode ended."""


class Plan(NamedTuple):
    pushes: np.ndarray
    """[holds, outputs]"""
    features: np.ndarray
    """[holds, features]: the state that is expected after each."""
    gained: np.ndarray
    """[holds]: by the victim."""
    ended: str
    """As in a `Transition`. It is empty if the plan stops before the episode does."""

    @property
    def earned(self) -> float:
        return float(self.gained.sum())

    def after(self, holds: int) -> "Plan":
        return Plan(self.pushes[holds:], self.features[holds:], self.gained[holds:], self.ended)


class _Node(NamedTuple):
    earned: float
    depth: int
    place: int


class _Children(NamedTuple):
    """What a search wants played next."""

    rows: np.ndarray
    """Each one's parent, among the search's copies that are running."""
    pushes: np.ndarray
    seed: int


class _Reached(NamedTuple):
    """What came of that, as in a `Level`."""

    gained: np.ndarray
    ended: np.ndarray
    features: np.ndarray
    going: np.ndarray
    is_new: np.ndarray
    """Of the children of one state that acted, earned and ended up alike, only the first is."""
    steps: np.ndarray


@dataclass
class Search:
    """One pass at one width. All its copies meet the same random draws, so that it cannot choose lucky ones."""

    pushes: Pushes
    guide: Guide
    width: int
    rng: np.random.Generator
    most_steps: float
    incumbent: Incumbent | None = None
    """Its pushes always stay in the beam, as the first node."""
    reach: float = 0
    """`most_steps` does not stop it before it is this many holds deep, since the worst may come last."""
    tracked: Plan | None = None
    """What is left of a plan that the episode has drifted from. The states nearest to its own stay in the beam."""
    spare_steps: float = 1000
    """Until it has simulated so many it goes on although it seems hopeless, since a later reward may be far lower."""
    levels: list[Level] = field(default_factory=list)
    """The first holds only the root."""
    simulated: int = 0
    crowded: bool = False
    """Whether it had to leave a state out. If not, a wider one would find no more."""
    plan: Plan = field(init=False)
    """The worst that it found, once it has run."""

    def descent(self, root: np.ndarray) -> Generator[_Children | None, _Reached, None]:
        """Level by level, from the state with these features. It gives None when it has its `plan`."""
        nodes = rows = np.zeros(1, int)
        earned = np.zeros(1)
        no_push = np.zeros((1, self.pushes.size), np.float32)
        self.levels = [Level(nodes, no_push, earned, np.array([""]), root[None])]
        best = _Node(math.inf, 0, 0)
        incumbent = self.incumbent
        least = 0.0
        while True:
            known = incumbent(len(self.levels) - 1, self.levels[-1].features[0]) if incumbent else None
            among, pushes = self._children(nodes, known)
            reached = yield _Children(rows[among], pushes, int(self.rng.random() * SEEDS))
            level = Level(nodes[among], pushes, reached.gained, reached.ended, reached.features)
            self.levels.append(level)
            self.simulated += int(reached.steps.sum())
            depth = len(self.levels) - 1
            earned = earned[among] + level.gained
            going = reached.going
            if not going.all():
                place = int(np.where(going, np.inf, earned).argmin())
                best = min(best, _Node(earned[place], depth, place))
                if not going.any():
                    break
            if known is None or not going[0]:
                incumbent = None
            nodes = self._kept(np.flatnonzero(going & reached.is_new), earned, keeps_first=incumbent is not None)
            rows = going.cumsum()[nodes] - 1
            earned = earned[nodes]
            before, least = least, earned.min()
            is_hopeless = least > max(best.earned, before)
            if is_hopeless and self.simulated > self.spare_steps:
                break
            if self.simulated >= self.most_steps and depth >= self.reach:
                first = self.guide.rankings(level.features[nodes], earned)[0].argmin()
                best = min(best, _Node(earned[first], depth, nodes[first]))
                break
        self.plan = self._plan(best)
        yield None

    def _children(self, nodes: np.ndarray, known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For each child, its parent's place among `nodes`, and its push."""
        level = self.levels[-1]
        advised = self.guide.advice(level.features[nodes]) if self.pushes.listed is None else []
        pushes = self.pushes.following(level.pushes[nodes], advised, self.rng)
        among = np.arange(len(nodes)).repeat(self.pushes.branches)
        if known is None:
            return among, pushes
        return np.concatenate([[0], among]), np.concatenate([known[None], pushes])

    def _kept(self, nodes: np.ndarray, earned: np.ndarray, keeps_first: bool) -> np.ndarray:
        """Some of these nodes of the last level, in order."""
        if len(nodes) <= self.width:
            return nodes
        self.crowded = True
        above, level = self.levels[-2:]
        features = level.features.take(nodes, 0)
        promise, rankings = self.guide.rankings(features, earned[nodes])
        if self.pushes.listed is not None:
            before = above.features.take(level.parents[nodes], 0)
            rankings.append(stalled(before, features, level.gained[nodes]))
        if self.tracked and (hold := len(self.levels) - 2) < len(self.tracked.features):
            rankings.append(np.square(features - self.tracked.features[hold]) @ self._weights)
        is_kept = np.zeros(len(nodes), bool)
        is_kept[survivors(features, promise, rankings, self.width, self.rng)] = True
        is_kept[0] |= keeps_first
        return nodes[is_kept]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of each feature, in the squared distance from the tracked course."""
        assert self.tracked
        return (self.tracked.features.std(0) + 1e-6) ** -2

    def _plan(self, last: _Node) -> Plan:
        holds = []
        place = last.place
        for level in self.levels[last.depth : 0 : -1]:
            holds.append((level.pushes[place], level.features[place], level.gained[place]))
            place = level.parents[place]
        pushes, features, gained = map(np.array, zip(*reversed(holds), strict=True))
        return Plan(pushes, features, gained, str(self.levels[last.depth].ended[last.place]))


def run_together(searches: Sequence[Search], copies: Stepper) -> None:
    """Each from its own row of `copies`. They share every step, whose cost hardly grows with a small batch."""
    pushes, guide = searches[0].pushes, searches[0].guide
    roots = guide.features(copies.scene())
    descents = [search.descent(root) for search, root in zip(searches, roots, strict=True)]
    asking = [(descent, next(descent), row) for row, descent in enumerate(descents)]
    while wanted := [(descent, children, first) for descent, children, first in asking if children]:
        parents = np.concatenate([first + children.rows for _, children, first in wanted])
        counts = [len(children.rows) for _, children, _ in wanted]
        copies.regroup(parents, np.repeat([children.seed for _, children, _ in wanted], counts).tolist())
        directions = np.concatenate([children.pushes for _, children, _ in wanted])
        reached = _held(copies, pushes, guide, parents, directions, roots.shape[1])
        running_before = reached.going.cumsum() - reached.going
        asking = []
        for (descent, _, _), (start, stop) in zip(wanted, pairwise(accumulate(counts, initial=0)), strict=True):
            own = _Reached._make([part[start:stop] for part in reached])
            asking.append((descent, descent.send(own), running_before[start]))


def _held(
    copies: Stepper, pushes: Pushes, guide: Guide, parents: np.ndarray, directions: np.ndarray, width: int
) -> _Reached:
    """Plays one hold of each row's push. `width` is that of the features."""
    count = len(parents)
    gained = np.zeros(count)
    steps = np.zeros(count, int)
    ended = np.zeros(count, "<U10")
    features = np.zeros((count, width), np.float32)
    actions: list[np.ndarray] = []
    on_device = torch.as_tensor(directions)
    played = collect(copies, lambda scene: pushes.propose(scene, on_device.index_select(0, scene.episodes)))
    for _, step in islice(played, pushes.hold):
        rows = slice(None) if len(step.episodes) == count else step.episodes
        gained[rows] += step.earned
        steps[rows] += 1
        ended[rows] = step.ended
        action = step.action.numpy(force=True).reshape(len(step.episodes), -1)
        actions.append(np.zeros((count, action.shape[1])))
        actions[-1][rows] = action
    going = ended == ""
    if copies.running:
        features[going] = guide.features(copies.scene())
    histories = np.column_stack([parents, *actions, gained, features]).T.copy()
    is_new = np.ones(count, bool)
    # The children of one state lie together, and the incumbent's push may be one more.
    for apart in range(1, pushes.branches + 1):
        is_new[apart:] &= (histories[:, apart:] != histories[:, :-apart]).any(0)
    return _Reached(gained, ended, features, going, is_new, steps)
