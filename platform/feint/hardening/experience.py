"""Plays the policy that is being fine-tuned under attack, and keeps what its learners need."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from feint.base.devices import take_rows, to_device
from feint.base.seeds import MAX_SEED, Split
from feint.base.trees import Tree, tree_map
from feint.hardening.exploration import Exploring
from feint.hardening.opponents import Opponents
from feint.learning.features import Features
from feint.rollout.arena import Arena
from feint.victims.graph.tracing import untraced
from feint.victims.policy import Policy

_USUAL_EPISODES, _USUAL_STEPS = 4, 200


class Experience(NamedTuple):
    """Each part is [steps, ...]. The steps of one episode are in order."""

    clean: Tree
    delivered: Tree
    memory: Tree
    action: Tensor
    teachers: Tensor
    """The parameters of the original policy's actions on the true state."""
    features: Tensor
    """Of the true state."""
    attack: Tensor
    """Its kind, and on vectors its perturbation."""
    earned: Tensor
    episode: Tensor
    terminated: Tensor

    @property
    def situation(self) -> Tensor:
        """What a critic is told."""
        return torch.cat([self.features, self.attack], -1)

    def rows(self, index: Tensor) -> "Experience":
        return Experience(*tree_map(lambda part: part[index], tuple(self)))


class Player:
    """Keeps a batch of episodes going. Each that ends is replaced."""

    def __init__(
        self, arena: Arena, student: Policy, opponents: Opponents, usual: tuple[Tree, Tree], rng: np.random.Generator
    ) -> None:
        """`usual` is what `usual_states` gives."""
        teacher = arena.models[0]
        self.arena = arena
        self.teacher = Exploring(teacher, teacher(*usual).actions)
        self.student = Exploring(student, student(*usual).actions)
        self.rows = 16 if arena.pixels else 64
        self._opponents = opponents
        self._features = Features(arena)
        self._next_seed = Split.FIT + int(rng.integers(MAX_SEED))
        self._stepper = replace(arena, models=[self.student], action_mode="sample").stepper()
        seeds = self._new_seeds(self.rows)
        self._stepper.reset(seeds)
        self._kinds, self._state = self._opening(seeds)

    @torch.no_grad()
    def play(self, length: int) -> Experience:
        """This many steps of each row."""
        # A trace would keep the weights as they were when it was made.
        with untraced():
            steps = [tuple(self._step()) for _ in range(length)]
        return Experience(*tree_map(lambda *parts: torch.cat(parts), *steps))

    def close(self) -> None:
        self._stepper.close()

    def _step(self) -> Experience:
        scene = self._stepper.scene()
        constants, teachers_memory = self._state
        proposal = self._opponents.propose(scene, self._kinds, constants)
        features = self._features(scene.observation)
        known = [one_hot(torch.as_tensor(self._kinds), Opponents.KINDS)]
        if scene.threat_state is not None:
            known.append(scene.threat_state)
        if not self.arena.pixels:
            known.append(scene.ball.project(proposal))
        step = self._stepper.step(proposal, compare=False)
        taught = self.teacher(step.clean, teachers_memory)
        self._state = (constants, taught.memory)
        self._replace_ended(step.ended != "")
        return Experience(
            clean=step.clean,
            delivered=step.delivered,
            memory=scene.models[0].memory,
            action=to_device(step.action),
            teachers=taught.actions.parameters,
            features=features,
            attack=torch.cat(known, -1).float(),
            earned=torch.as_tensor(step.earned).float(),
            episode=scene.episodes,
            terminated=torch.as_tensor(step.ended == "terminated"),
        )

    def _replace_ended(self, ended: np.ndarray) -> None:
        if not ended.any():
            return
        going = np.flatnonzero(~ended).tolist()
        seeds = self._new_seeds(int(ended.sum()))
        self._stepper.join(seeds)
        kinds, state = self._opening(seeds)
        self._kinds = np.append(self._kinds[going], kinds)
        self._state = tree_map(lambda *parts: torch.cat(parts), take_rows(self._state, going), state)

    def _opening(self, seeds: list[int]) -> tuple[np.ndarray, Tree]:
        kinds = self._opponents.kinds(len(seeds))
        constants = self._opponents.constants(self._stepper.scene(), kinds, seeds)
        return kinds, (constants, self.teacher.initial_memory(len(seeds)))

    def _new_seeds(self, count: int) -> list[int]:
        self._next_seed += count
        return list(range(self._next_seed - count, self._next_seed))


def usual_states(arena: Arena) -> tuple[Tree, Tree]:
    """Observations and memories from clean episodes."""
    seen: list[Tree] = []
    with closing(arena.stepper()) as stepper:
        stepper.reset(Split.FIT.seeds(0, _USUAL_EPISODES))
        while stepper.running and len(seen) < _USUAL_STEPS:
            scene = stepper.scene()
            seen.append((scene.observation, scene.models[0].memory))
            stepper.step(None, compare=False)
    return tree_map(lambda *parts: torch.cat(parts), *seen)
