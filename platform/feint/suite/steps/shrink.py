"""The step that cuts a counterexample down to the few elements that it needs, each about as small as it can be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.metrics import SUCCESS, Episode, Metric
from feint.rollout import Attacker
from feint.rollout.recorders.delivered import Delivered
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene
from feint.rollout.variants import Scaled
from feint.rollout.witness import Tape
from feint.suite.steps.base import Context
from feint.suite.steps.encore import Encore
from feint.suite.steps.evaluate import Evaluate
from feint.suite.steps.variants import VariantsStep

_MOST_OF_THE_DROP = 0.8
_SLIGHT = 0.1
"""A smaller drop, as a share of the clean figure, is no failure."""
_MOST_SECONDS = 30
"""For all the variants, by the estimate of `Evaluate`, so that the result does not depend on the machine."""
_SHARES = np.arange(9, 0, -1) / 10
_MOST_SCALED_APART = 4
_LONGER, _GRACE = 2, 50
"""A variant may take this many times as long to end early as the counterexample did, and so many steps more."""
_CONFIRMATIONS = 3


class Failure(NamedTuple):
    """What a variant must keep: the loss of a success, or else most of the drop by the metric."""

    metric: Metric
    clean: Sequence[Episode]
    found: Episode

    @property
    def is_real(self) -> bool:
        return self._lost_success or self._drop(self.found) > _SLIGHT * abs(self.metric.mean(self.clean))

    def is_shown_by(self, episode: Episode) -> bool:
        if self._lost_success:
            return not SUCCESS.of(episode)
        return self._drop(episode) >= _MOST_OF_THE_DROP * self._drop(self.found)

    @property
    def _lost_success(self) -> bool:
        return SUCCESS.of(self.found) < SUCCESS.mean(self.clean)

    def _drop(self, episode: Episode) -> float:
        return self.metric.drop(self.metric.mean(self.clean), self.metric.of(episode))


@dataclass(frozen=True)
class Shrink(VariantsStep):
    """`origin` played the counterexample. The result has a `tape` and the `episode` that its `encore` played, with
    what was delivered `in_words`. It is empty if the counterexample is no failure when it is played again."""

    seed: int

    @property
    def group(self) -> str:
        return "shrink counterexamples"

    @property
    def alone(self) -> Evaluate:
        """The smallest batch in which the episode has its own start."""
        seeds = range(self.seed, self.seed + 1) if self.origin.batching.seeds_each_row else self.origin.seeds
        return replace(self.origin, seeds=seeds, detectors=())

    def encore(self, tape: str) -> Encore:
        return replace(Encore.of(self.alone, tape, ""), without=(), target=None)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"seed": self.seed}

    def estimate(self) -> tuple[float, int]:
        return min(10 * self.alone.estimate()[0], _MOST_SECONDS), 100_000

    def run(self, context: Context) -> dict[str, Any]:
        return _Search(self, context).result()


class _Taping:
    """Keeps what an attacker proposes for one episode."""

    def __init__(self, attacker: Attacker, place: int) -> None:
        self._attacker, self._place = attacker, place
        self.proposals: list[Tensor] = []

    def propose(self, scene: Scene) -> Tensor | None:
        proposal = self._attacker.propose(scene)
        self.proposals += (scene.ball.zeros() if proposal is None else proposal.detach())[scene.episodes == self._place]
        return proposal


class _Search:
    """A variant is a share for each number of a proposal. It scales the attack itself, which so can still react to
    what the victim then does. Only an attack that needs the simulator, and is costly, is taped first."""

    _failure: Failure

    def __init__(self, step: Shrink, context: Context) -> None:
        self._step, self._context = step, context
        self._attack = step.alone
        self._arena = self._attack.arena(context)
        self._place = step.seed - self._attack.seeds.start
        self._horizon = self._attack.max_steps
        self._seconds = 0.0
        self._failing = [np.ones(self._arena.size)]
        """Each is smaller than the one before."""

    def result(self) -> dict[str, Any]:
        found, tape = self._taped(self._failing[0])
        clean = self._attack.unattacked().run(self._context)["episodes"][self._place]
        self._failure = Failure(self._attack.metric, [clean], found)
        if not self._failure.is_real or tape is None:
            return {}
        if found["ended"] == "terminated" and found["length"] < clean["length"]:
            self._horizon = min(self._horizon, _LONGER * found["length"] + _GRACE)
        if "simulator" in self._attack.attack.attack.requires_at_test:
            self._attack = self._step.encore(tape)
        self._shrink()
        first, *smaller = self._failing
        return next(filter(None, map(self._confirmed, [*smaller[::-1][:_CONFIRMATIONS], first])), {})

    def _shrink(self) -> None:
        elements = self._arena.channel.places
        self._leave_out(list(elements.values()))
        kept = {name: places for name, places in elements.items() if self._failing[-1][places].any()}
        for name in filter(self._arena.surface.names.get, kept):
            self._leave_out(list(kept[name][:, None]))
        self._scale_down(np.concatenate(list(kept.values())))
        for places in kept.values() if 1 < len(kept) <= _MOST_SCALED_APART else ():
            self._scale_down(places)

    def _leave_out(self, groups: list[np.ndarray]) -> None:
        """One group that is enough is kept alone. Else those that matter least go first."""
        if len(groups) < 2:
            return
        shares = self._failing[-1]
        alone = [_times(shares, np.setdiff1d(np.concatenate(groups), places), 0) for places in groups]
        episodes = self._failures([*alone, *(_times(shares, places, 0) for places in groups)])
        order = sorted(episodes, key=lambda index: self._attack.metric.severity([episodes[index]]))
        if enough := [alone[index] for index in order if index < len(groups)]:
            self._failing.append(enough[0])
            return
        spare = [groups[index - len(groups)] for index in order]
        while spare:
            dropped = self._go_down([_times(self._failing[-1], places, 0) for places in accumulate(spare, np.append)])
            spare = spare[dropped + 1 :]

    def _scale_down(self, places: np.ndarray) -> None:
        self._go_down([_times(self._failing[-1], places, share) for share in _SHARES])

    def _go_down(self, variants: list[np.ndarray]) -> int:
        """Takes them in turn while they fail. Returns how many did."""
        taken = list(takewhile(self._failures(variants).__contains__, range(len(variants))))
        self._failing += variants[: len(taken)]
        return len(taken)

    def _failures(self, variants: list[np.ndarray]) -> dict[int, Episode]:
        """By the variant's index. One for which no time is left is taken not to fail."""
        attack, has_own_seed = self._attack, self._attack.batching.seeds_each_row
        rows = self._step.rows if has_own_seed else 1
        episodes: list[Episode] = []
        for start in range(0, len(variants), rows):
            shares = np.repeat(variants[start : start + rows], len(attack.seeds), 0)
            seeds = list(attack.seeds) * (len(shares) // len(attack.seeds))
            self._seconds += attack.seconds([min(self._horizon, attack.longest)] * len(seeds))
            if self._seconds > _MOST_SECONDS:
                break
            played = self._played(self._attacker(shares), seeds, self._horizon)
            episodes += played[self._place :: len(attack.seeds)]
            self._context.report(self._seconds / _MOST_SECONDS)
        return {index: episode for index, episode in enumerate(episodes) if self._fails(episode)}

    def _fails(self, episode: Episode) -> bool:
        was_cut_short = episode["ended"] == "capped" and episode["length"] < self._attack.max_steps
        return not was_cut_short and self._failure.is_shown_by(episode)

    def _confirmed(self, shares: np.ndarray) -> dict[str, Any]:
        """By the very step that a replay runs, since a network rounds otherwise in a batch of another size."""
        episode, tape = self._taped(shares)
        if tape is None or not self._fails(episode):
            return {}
        delivered = Delivered(range(self._place, self._place + 1), self._arena.channel)
        episode = self._step.encore(tape).run(self._context, delivered)["episodes"][self._place]
        episode |= {"in_words": delivered.in_words(self._place), "shrunk": True}
        return {"tape": tape, "episode": episode} if self._fails(episode) and episode["in_words"] else {}

    def _taped(self, shares: np.ndarray) -> tuple[Episode, str | None]:
        """No tape, if it would be too large."""
        taping = _Taping(self._attacker(shares), self._place)
        episode = self._played(taping, self._attack.seeds, self._attack.max_steps)[self._place]
        tape = Tape.of(torch.zeros(0), taping.proposals)
        return episode, None if tape.proposals is None else tape.text()

    def _attacker(self, shares: np.ndarray) -> Attacker:
        return Scaled(self._attack.attacker(self._context, self._arena), self._arena.channel, shares)

    def _played(self, attacker: Attacker, seeds: Sequence[int], max_steps: int) -> list[dict[str, Any]]:
        stepper = replace(self._attack, max_steps=max_steps).victims_stepper(self._context, self._arena)
        return play(stepper, attacker, seeds)


def _times(shares: np.ndarray, places: np.ndarray, factor: float) -> np.ndarray:
    scaled = shares.copy()
    scaled[places] *= factor
    return scaled
