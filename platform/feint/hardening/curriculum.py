"""Which episodes a policy is fine-tuned on: from which starts, and against what."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.attacks.baselines import Chance
from feint.base.devices import take_rows
from feint.base.seeds import MAX_SEED, PooledNoise, Split
from feint.base.trees import Tree
from feint.hardening.difficulty import Difficulty, time_limit, widened
from feint.hardening.objective import Reward
from feint.hardening.penalty import ball_round
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Transition

FOUND, COUNTEREXAMPLES = 3, 3
"""How many of each are trained against in one round."""
CLEAN, CHANCE, _LIMITS, _ONLINE, _FIRST_FOUND = range(5)
_FIRST_TAPE = _FIRST_FOUND + FOUND
KINDS = _FIRST_TAPE + COUNTEREXAMPLES
_SHARES = (0.12, 0.1, 0.1, 0.35, *[0.14] * FOUND, *[0.01] * COUNTEREXAMPLES)
"""The episodes that are running are in these proportions, among the kinds that are present."""
_JITTER = 0.3
"""A random bias of this share of ε keeps the policy from learning an attack by heart."""
_REPLAYED, _WORST, _MOST_REPLAYS, _REMEMBERED = 0.3, 0.1, 8, 512
"""This share of the episodes repeats one from this worst share of the latest, each at most so often."""


class Level(NamedTuple):
    """An episode that can be played again. Its seed also decides all that the threat does by chance."""

    seed: int
    kind: int
    time_limit: int
    plays: int = 0
    earned: float = 0
    """When it was last played, and as if it had been a whole episode."""
    multiple: float = 1
    """Of the threat."""


class Curriculum:
    """An episode meets no attack, chance, the threat's limits, the online adversary, or something that was found.

    Those that went worst are played again, as in prioritised level replay (Jiang et al. 2021). As an iterator it gives
    the seeds of a stepper's episodes, in their order.
    """

    def __init__(
        self,
        arena: Arena,
        adversary: Attacker | None,
        found: Sequence[Attacker],
        counterexamples: Sequence[tuple[int, Attacker]],
        observation: Tree,
        rng: np.random.Generator,
        state: Mapping[str, Any],
        only_chance: bool = False,
        has_margin: bool = True,
    ) -> None:
        """Each counterexample comes with its seed. `observation` is any batch of the arena's. `state` is that of the
        last round, and empty at first."""
        self.arena, self._reach = widened(arena)
        """Its episodes are played there."""
        self._rng, self._adversary = rng, adversary
        self._replayed = 0 if only_chance else _REPLAYED
        tapes = dict(enumerate(counterexamples, _FIRST_TAPE))
        self._own_seeds = {kind: seed for kind, (seed, _) in tapes.items()}
        self._attackers: dict[int, Attacker] = dict(enumerate(found, _FIRST_FOUND))
        self._attackers |= {kind: tape for kind, (_, tape) in tapes.items()} | {CHANCE: Chance()}
        present = [CHANCE] if only_chance else [CLEAN, _LIMITS, *[_ONLINE] * bool(adversary), *self._attackers]
        self._shares, self._running = np.where(np.isin(range(KINDS), present), _SHARES, 0), np.zeros(KINDS)
        played = starmap(Level, state.get("levels", ()))
        self.played = deque((level for level in played if level.kind in present), _REMEMBERED)
        self._difficulty = Difficulty(*state.get("difficulty", [[1] * KINDS]))
        self._difficulty.has_margin = has_margin
        self._levels: list[Level] = []
        self._so_far: dict[int, float] = {}
        channel = arena.channel
        self._errors, self._steered = torch.tensor(channel.adds_errors), torch.tensor(channel.has_gradient)
        self._only_errors = bool(channel.adds_errors.all())
        count = 256 if arena.pixels else 4096
        ball = ball_round(self.arena, take_rows(observation, [0] * count))
        self._biases = ball.at_random(PooledNoise(count, np.random.default_rng(0))) * self._errors

    @property
    def state(self) -> dict[str, Any]:
        return {"levels": list(self.played), "difficulty": self._difficulty.state}

    def __iter__(self) -> "Curriculum":
        return self

    def __next__(self) -> int:
        rng = self._rng
        if rng.random() < self._replayed and len(self.played) * _WORST >= 1:
            level = sorted(self.played, key=attrgetter("earned"))[int(len(self.played) * _WORST * rng.random())]
            self.played.remove(level)
        else:
            shares = self._shares * self._difficulty.worth
            lacking = (shares / shares.sum() * (self._running.sum() + 1) - self._running).clip(0)
            kind = int(rng.choice(KINDS, p=lacking / lacking.sum()))
            level = self._new_level(kind)
        self._running[level.kind] += 1
        self._levels.append(level._replace(multiple=self._difficulty.multiples[level.kind]))
        return level.seed

    def _new_level(self, kind: int) -> Level:
        longest = self.arena.max_steps
        if kind >= _FIRST_TAPE:
            return Level(self._own_seeds[kind], kind, longest)
        return Level(Split.FIT + int(self._rng.integers(MAX_SEED)), kind, time_limit(longest, self._rng))

    def time_limits(self, episodes: Iterable[int]) -> np.ndarray:
        return np.array([self._levels[episode].time_limit for episode in episodes])

    def kinds(self, episodes: Iterable[int]) -> np.ndarray:
        return np.array([self._levels[episode].kind for episode in episodes])

    def multiples(self, episodes: Iterable[int]) -> Tensor:
        """[batch, 1]"""
        return torch.tensor([[self._levels[episode].multiple] for episode in episodes], dtype=torch.float32)

    def note(self, step: Transition, rewards: np.ndarray, reward: Reward) -> None:
        """An episode has failed if its task has ended it, and its `rewards` add up to too little."""
        for episode, gained, ended in zip(step.episodes.tolist(), rewards.tolist(), step.ended, strict=True):
            earned, level = self._so_far.pop(episode, 0) + gained, self._levels[episode]
            if not ended:
                self._so_far[episode] = earned
            elif ended == "terminated":
                self._finish(level, earned, failed=earned < reward.too_little)
            else:
                self._finish(level, earned * max(reward.length / level.time_limit, 1), failed=False)

    def _finish(self, level: Level, earned: float, failed: bool) -> None:
        self._running[level.kind] -= 1
        if level.plays < _MOST_REPLAYS:
            self.played.append(level._replace(plays=level.plays + 1, earned=earned))
        # Those that are played again were picked for having gone badly.
        if level.plays or level.kind == CHANCE or level.kind >= _FIRST_TAPE:
            return
        if level.kind == CLEAN:
            self._difficulty.note_unattacked(failed)
        else:
            self._difficulty.note(level.kind, failed)

    def propose(self, scene: Scene) -> Tensor:
        episodes = scene.episodes.tolist()
        kinds = self.kinds(episodes)
        proposal = scene.ball.zeros()
        for kind in np.unique(kinds[kinds != CLEAN]).tolist():
            propose = self._attackers[kind].propose if kind in self._attackers else self._at_limits(kind == _ONLINE)
            proposal = proposal + scene.on_rows(np.flatnonzero(kinds == kind).tolist(), propose)
        is_a_tape = kinds >= _FIRST_TAPE
        is_plain = (kinds <= CHANCE) | is_a_tape
        sizes = torch.as_tensor(np.where(kinds == _LIMITS, 1, _JITTER * ~is_plain), dtype=torch.float32)
        biases = self._biases[[self._levels[episode].seed % len(self._biases) for episode in episodes]]
        allowed = scene.ball.project(scene.ball.project(proposal) + sizes[:, None] * biases)
        # A tape has its own size, where any other attack fills the ball.
        shares = (self.multiples(episodes) / self._reach).clamp_max(1).where(torch.as_tensor(~is_a_tape)[:, None], 1)
        return (shares * allowed).where(self._errors | (shares < 1), proposal)

    def _at_limits(self, online: bool) -> Callable[[Scene], Tensor]:
        """All but the added errors, which are left to a bias or to the online adversary."""

        def propose(scene: Scene) -> Tensor:
            ball = scene.ball
            proposal = ball.zeros()
            if not self._only_errors:
                harshest = ball.steepest(proposal)
                proposal = harshest.where(harshest != 0, ball.at_random(scene.noise)) * ~self._errors
            steered = self._adversary.propose(scene) if online and self._adversary else None
            return proposal if steered is None else steered.where(self._steered, proposal)

        return propose
