"""One run of splitting: a population of weighted episodes, in which those nearer to a failure are copied."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.base.devices import repeats
from feint.base.seeds import Stream
from feint.base.trees import leaves
from feint.learning.encoders import finite
from feint.risks.causes import Traits
from feint.risks.draws import BiasedNoise
from feint.risks.estimate import Sample
from feint.risks.guide import ENDED, FAILED, Guide, Tree
from feint.risks.resampling import resampled, selected, shares, tail_weights
from feint.risks.settings import Criterion
from feint.risks.ways import deviations, nearest
from feint.rollout.stepper import Stepper, Transition
from feint.rollout.witness import Tape

_WIDE_DRAWS, _MOST_WIDE = 5, 0.25
"""In one episode, and as a share of all draws."""
_MOST_FEATURES = 256
"""Of one part of the state. More, as in a large memory, are thinned."""
_DESCRIBED, _TAPED = 12, 2
"""Failures in one run."""


class Plan(NamedTuple):
    rows: int
    """The size of the population."""
    horizon: int
    """The steps for which it keeps that size."""
    floor: float
    """States that are rarer than this are not worth more copies."""


class _Step(NamedTuple):
    """Each part but the last has an entry for each row that played it."""

    parents: np.ndarray
    """Its row at the step before."""
    forks: np.ndarray
    """The seed of its draws from here on, or 0 if it kept its parent's."""
    proposals: Tensor
    actions: Tensor


@dataclass
class Splitting:
    stepper: Stepper
    criterion: Criterion
    plan: Plan
    guide: Guide | None
    seeds: range
    """Of the starts, which may be more than the rows."""
    report: Callable[[float], None]

    def __post_init__(self) -> None:
        channel = self.stepper.channel
        assert channel
        self._rng = np.random.default_rng([Stream.SPLIT, self.seeds.start])
        self._size = len(channel.surface.scale) if channel.threat.eps else 0
        self._lasting = ~channel.adds_errors
        for name in channel.places:
            own = channel.threat.only([name]) if channel.threat.elements else channel.threat
            self._lasting[channel.places[name]] |= own.is_constant
        self._steps = 0
        self._history: list[_Step] = []
        self._states: list[np.ndarray] = []
        self._moves: list[tuple[np.ndarray, ...]] = []
        self._failures: list[tuple[Any, ...]] = []

    @torch.no_grad()
    def run(self) -> Sample:
        with closing(self.stepper):
            starts, weights, first, rarities = self._screened()
            self.stepper.reset(starts.tolist())
            traits = Traits(self.stepper, self.plan.horizon)
            self._play(weights, first, traits)
        return self._sample(starts, traits.names, rarities)

    def tree(self) -> Tree | None:
        """Of the run, unless no episode had a second step."""
        if not self._moves:
            return None
        sources, targets, ends, draws, ratios = map(np.concatenate, zip(*self._moves, strict=True))
        bounds = np.cumsum([0, *(len(own[0]) for own in self._moves)])
        return Tree(np.concatenate(self._states), sources, targets, draws, ratios, bounds, ends)

    def _screened(self) -> tuple[np.ndarray, np.ndarray, Tensor, np.ndarray]:
        """Plays the first step of every start, since no copy has another start, or other physics.

        Of those that are to be played whole, it returns the seeds, the weights, the first proposals, and the
        probability of a start that the guide finds as dangerous.
        """
        parts = []
        for begin in range(0, len(self.seeds), self.plan.rows):
            self.stepper.reset(self.seeds[begin : begin + self.plan.rows])
            proposal, _, ratios = self._drawn(1, None)
            step = self._stepped(proposal)
            features = self._features(step) if self.stepper.running else None
            parts.append((proposal, ratios / len(self.seeds), step.over, self.criterion.doomed(step), features))
            self.report(0)
        proposals, *columns, features = zip(*parts, strict=True)
        weights, over, failed = map(np.concatenate, columns)
        wanted, rarities = np.where(failed, 1, weights / 10), np.where(failed, weights @ failed, 1)
        if not over.all():
            going, states = weights[~over], np.concatenate([own for own in features if own is not None])
            scores, ways = self._scores(states), self._ways(deviations(going, states))
            wanted[~over] += shares(going, states, scores, ways, self.plan.floor)
            rarities[~over] = 1 if scores is None else tail_weights(going, scores)
        rows, weights = selected(weights, wanted, self.plan.rows, self._rng)
        return self.seeds.start + rows, weights, torch.cat(proposals)[rows], rarities[rows]

    def _play(self, weights: np.ndarray, proposal: Tensor, traits: Traits) -> None:
        parents, (forks, ways) = np.arange(len(weights)), np.zeros((2, len(weights)), int)
        sources, before, drawn, known = None, np.zeros(0), list[np.ndarray](), 0
        while True:
            step = self._stepped(proposal)
            traits.record(step)
            self._history.append(_Step(parents, forks, proposal, step.action))
            failed = self.criterion.doomed(step)
            if len(rows := np.flatnonzero(failed)):
                time = np.full(len(rows), len(self._history))
                self._failures.append((step.episodes[rows], weights[rows], ways[rows], time, rows, traits.of(rows)))
            goes_on = ~(step.over | failed)
            going, states = np.flatnonzero(goes_on), known + goes_on.cumsum() - 1
            if sources is not None:
                targets = np.where(goes_on, states, np.where(failed, FAILED, ENDED))
                self._moves.append((sources, targets, before[failed], *drawn))
            if not len(going):
                return
            running = np.flatnonzero(goes_on[~step.over])
            self._states.append(features := self._features(step)[running])
            known += len(going)
            before = deviations(weights := weights[going], features)
            wanted = shares(weights, features, self._scores(features), ways := self._ways(before), self.plan.floor)
            rows, weights = resampled(weights, self._population() * wanted, self._rng)
            if not len(rows):
                return
            parents, sources, before, ways = going[rows], states[going[rows]], before[rows], ways[rows]
            forks = repeats(rows) * self._rng.integers(1, 2**31 - len(rows), len(rows))
            self.stepper.fork(running[rows], forks[forks > 0].tolist())
            traits.keep(parents)
            means = self.guide.means(features[rows]) if self.guide else None
            proposal, *drawn = self._drawn(_WIDE_DRAWS / self.plan.horizon, means)
            weights = weights * drawn[1]
            self.report(min(len(self._history) / self.plan.horizon, 1))

    def _ways(self, deviations: np.ndarray) -> np.ndarray:
        return nearest(self.guide.ways.numpy(force=True) if self.guide else deviations[:0], deviations)

    def _population(self) -> float:
        """Past the horizon it dwindles so that no run takes over twice the steps, however long its episodes are."""
        return self.plan.rows * min(self.plan.horizon / len(self._history), 1) ** 2

    def _drawn(self, wide: float, means: np.ndarray | None) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """A proposal with about `wide` wide draws in each row, the numbers behind it, and their likelihood ratios."""
        rows = self.stepper.running
        if not self._size:
            return self.stepper.scene().ball.zeros(), np.zeros((rows, 0), np.float32), np.ones(rows)
        noise = BiasedNoise(rows, self._rng, min(wide / self._size, _MOST_WIDE), means)
        return self.stepper.scene().ball.by_chance(noise), noise.numbers.astype(np.float32), noise.ratios()

    def _stepped(self, proposal: Tensor) -> Transition:
        self._steps += len(proposal)
        return self.stepper.step(proposal, scored=False)

    def _features(self, step: Transition) -> np.ndarray:
        """[running, numbers]: all that is known of the episodes that go on after this step."""
        scene, going = self.stepper.scene(), np.flatnonzero(~step.over)
        assert scene.ages is not None
        left = (self.plan.horizon - scene.ages).clamp_min(1)
        lasting = None if step.perturbation is None else step.perturbation[going][:, self._lasting]
        known = (scene.observation, scene.models[0].memory, scene.last_action, scene.last_reward, scene.threat_state)
        parts = [*leaves(known).values(), lasting, torch.as_tensor(step.so_far[going]), scene.ages, left.log()]
        flat = [part.reshape(len(going), -1).float() for part in parts if part is not None and part.numel()]
        thinned = [part[:, :: -(-part.shape[1] // _MOST_FEATURES)] for part in flat]
        return finite(torch.cat(thinned, 1)).numpy(force=True)

    def _scores(self, features: np.ndarray) -> np.ndarray | None:
        return self.guide.scores(features) if self.guide else None

    def _sample(self, starts: np.ndarray, names: list[str], rarities: np.ndarray) -> Sample:
        sample = Sample(episodes=len(self.seeds), steps=self._steps)
        if not self._failures:
            return sample
        roots, weights, ways, times, rows, traits = map(np.concatenate, zip(*self._failures, strict=True))
        families = np.bincount(roots, weights)
        sample.families, sample.failures = families[families > 0].tolist(), len(weights)
        by_way = np.column_stack([np.bincount(roots, weights * (ways == way)) for way in range(ways.max() + 1)])
        sample.ways = by_way[families > 0].argmax(1).tolist()
        sample.start_rarity = float(np.exp(np.average(np.log(rarities[roots]), weights=weights)))
        described = self._rng.choice(len(weights), _DESCRIBED, p=weights / weights.sum())
        sample.failing = [dict(zip(names, own, strict=True)) for own in traits[described].tolist()]
        for root in families.argsort()[::-1][: min(_TAPED, len(sample.families))]:
            own = (weights * (roots == root)).argmax()
            sample.examples.append({"seed": int(starts[root]), **self._lineage(times[own], rows[own])})
        return sample

    def _lineage(self, time: int, row: int) -> dict[str, Any]:
        """The `tape` of one row's episode, and the `forks` at which its draws were renewed, as steps and seeds."""
        path = []
        for step in reversed(self._history[:time]):
            path.append((step.actions[row], step.proposals[row], int(step.forks[row])))
            row = step.parents[row]
        actions, proposals, seeds = zip(*reversed(path), strict=True)
        forks = [[age, seed] for age, seed in enumerate(seeds) if seed]
        return {"tape": Tape.of(torch.stack(actions), proposals).text(), "forks": forks}
