"""A beam search through one episode, on copies of the simulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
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


class _Node(NamedTuple):
    earned: float
    depth: int
    place: int


@dataclass
class Search:
    """One pass at one width. All its copies meet the same random draws, so that it cannot choose lucky ones."""

    pushes: Pushes
    guide: Guide
    width: int
    rng: np.random.Generator
    spare_steps: float = 1000
    """Until it has simulated so many it goes on although it seems hopeless, since a later reward may be far lower."""
    levels: list[Level] = field(default_factory=list)
    """The first holds only the root."""
    simulated: int = 0
    crowded: bool = False
    """Whether it had to leave a state out. If not, a wider one would find no more."""

    def run(self, copies: Stepper, most_steps: float, incumbent: Incumbent | None = None, reach: float = 0) -> Plan:
        """From the one row of `copies`. The `incumbent`'s pushes always stay in the beam, as its first node.

        `most_steps` does not stop it before it is `reach` holds deep, since the worst may come last.
        """
        nodes = rows = np.zeros(1, int)
        earned = np.zeros(1)
        no_push = np.zeros((1, self.pushes.size), np.float32)
        self.levels = [Level(nodes, no_push, earned, np.array([""]), self.guide.features(copies.scene()))]
        best = _Node(math.inf, 0, 0)
        while True:
            least = earned.min()
            known = incumbent(len(self.levels) - 1, self.levels[-1].features[0]) if incumbent else None
            among, pushes = self._children(nodes, known)
            copies.regroup(rows[among].tolist(), [int(self.rng.integers(SEEDS))] * len(among))
            level, actions = self._held(copies, nodes[among], pushes)
            self.levels.append(level)
            depth = len(self.levels) - 1
            earned = earned[among] + level.gained
            going = level.ended == ""
            if not going.all():
                place = int(np.where(going, np.inf, earned).argmin())
                best = min(best, _Node(earned[place], depth, place))
            if not going.any():
                return self._plan(best)
            if known is None or not going[0]:
                incumbent = None
            nodes = self._kept(level, earned, actions, keeps_first=incumbent is not None)
            rows = going.cumsum()[nodes] - 1
            earned = earned[nodes]
            is_hopeless = earned.min() > max(best.earned, least)
            if is_hopeless and self.simulated > self.spare_steps:
                return self._plan(best)
            if self.simulated >= most_steps and depth >= reach:
                first = self.guide.rankings(level.features[nodes], earned)[0].argmin()
                return self._plan(min(best, _Node(earned[first], depth, nodes[first])))

    def _children(self, nodes: np.ndarray, known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For each child, its parent's place among `nodes`, and its push."""
        level = self.levels[-1]
        advised = self.guide.advice(level.features[nodes]) if self.pushes.listed is None else []
        pushes = self.pushes.following(level.pushes[nodes], advised, self.rng)
        among = np.arange(len(nodes)).repeat(self.pushes.branches)
        return (among, pushes) if known is None else (np.append(0, among), np.vstack([known, pushes]))

    def _held(self, copies: Stepper, parents: np.ndarray, pushes: np.ndarray) -> tuple[Level, np.ndarray]:
        """Also the actions that were played, [nodes, numbers]."""
        count = len(parents)
        gained = np.zeros(count)
        ended = np.full(count, "", "<U10")
        features = np.zeros((count, self.levels[0].features.shape[1]), np.float32)
        actions: list[np.ndarray] = []
        directions = torch.as_tensor(pushes)
        steps = collect(copies, lambda scene: self.pushes.propose(scene, directions[scene.episodes]))
        for _, step in islice(steps, self.pushes.hold):
            rows = step.episodes
            self.simulated += len(rows)
            gained[rows] += step.earned
            ended[rows] = step.ended
            actions.append(np.zeros((count, step.action[0].numel())))
            actions[-1][rows] = step.action.numpy(force=True).reshape(len(rows), -1)
        if copies.running:
            features[ended == ""] = self.guide.features(copies.scene())
        return Level(parents, pushes, gained, ended, features), np.concatenate(actions, 1)

    def _kept(self, level: Level, earned: np.ndarray, actions: np.ndarray, keeps_first: bool) -> np.ndarray:
        """In order. Of the children of one state that acted, earned and ended up alike, one is enough."""
        histories = np.column_stack([level.parents, actions, level.gained, level.features])
        distinct = np.sort(np.unique(histories.view(f"V{histories[0].nbytes}"), return_index=True)[1])
        nodes = distinct[level.ended[distinct] == ""]
        if len(nodes) <= self.width:
            return nodes
        self.crowded = True
        features = level.features[nodes]
        promise, rankings = self.guide.rankings(features, earned[nodes])
        if self.pushes.listed is not None:
            before = self.levels[-2].features[level.parents[nodes]]
            rankings.append(stalled(before, features, level.gained[nodes]))
        kept = nodes[survivors(features, promise, rankings, self.width, self.rng)]
        return np.union1d(kept, [0]) if keeps_first else np.sort(kept)

    def _plan(self, last: _Node) -> Plan:
        holds = []
        place = last.place
        for level in self.levels[last.depth : 0 : -1]:
            holds.append((level.pushes[place], level.features[place], level.gained[place]))
            place = level.parents[place]
        pushes, features, gained = map(np.array, zip(*reversed(holds), strict=True))
        return Plan(pushes, features, gained, str(self.levels[last.depth].ended[last.place]))
