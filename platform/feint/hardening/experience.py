"""Plays the policy that is being fine-tuned under attack, and keeps what its learners need."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from feint.base.devices import take_rows, to_device
from feint.base.seeds import MAX_SEED, Split
from feint.base.trees import Tree, tree_map
from feint.hardening.exploration import Exploring
from feint.hardening.pool import Mixture
from feint.learning.buffer import RolloutBuffer
from feint.learning.features import Features
from feint.rollout import collect
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Transition
from feint.simulators.backends import batched_of
from feint.victims.graph.tracing import untraced
from feint.victims.policy import Policy

_USUAL_EPISODES, _USUAL_STEPS = 4, 200


class States(NamedTuple):
    observation: Tree
    memory: Tree


class Experience(NamedTuple):
    """Each part is [steps, ...]."""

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

    @property
    def critic_inputs(self) -> Tensor:
        return torch.cat([self.features, self.attack], -1)

    def rows(self, index: Tensor) -> "Experience":
        return Experience(*tree_map(lambda part: part[index], tuple(self)))


class Sampler:
    """Keeps a batch of episodes going, with the original policy beside each as its teacher."""

    def __init__(
        self, arena: Arena, student: Policy, mixture: Mixture, usual: States, rng: np.random.Generator
    ) -> None:
        self.arena = arena
        self.student = Exploring(student, student(*usual).actions)
        backend = batched_of(arena.recipe)
        self._one_at_a_time = bool(backend and backend.one_at_a_time)
        self.rows = min(16 if arena.pixels else 64, arena.most_rows)
        self._teacher = Exploring(arena.models[0], arena.models[0](*usual).actions)
        self._mixture = mixture
        self._features = Features(arena)
        self._seeds = count(Split.FIT + int(rng.integers(MAX_SEED)))
        self._stepper = replace(arena, models=[self.student], action_mode="sample").stepper()
        self._steps: Iterator[tuple[Scene, Transition]] | None = None

    @torch.no_grad()
    def sample(self, length: int) -> RolloutBuffer[Experience]:
        """This many steps of each row."""
        if self._steps is None:
            self._teachers_memory = self._teacher.initial_memory(self.rows)
            self._stepper.reset(list(islice(self._seeds, self.rows)))
            self._steps = collect(self._stepper, self._mixture.propose, self._seeds)
        buffer = RolloutBuffer[Experience]()
        # A trace would keep the weights as they were when it was made.
        with untraced():
            for scene, step in islice(self._steps, length):
                buffer.add(step, self._experience(scene, step))
        return buffer

    def make_way(self) -> None:
        """For other play. Where there can be only one simulator, the next sample begins new episodes."""
        if self._one_at_a_time:
            self.close()

    def close(self) -> None:
        self._stepper.close()
        self._steps = None

    def _experience(self, scene: Scene, step: Transition) -> Experience:
        kind = one_hot(self._mixture.chosen(scene), len(self._mixture.attackers))
        attack = (kind, scene.threat_state, None if self.arena.pixels else step.perturbation)
        return Experience(
            clean=step.clean,
            delivered=step.delivered,
            memory=scene.models[0].memory,
            action=to_device(step.action),
            teachers=self._taught(step),
            features=self._features(scene.observation),
            attack=torch.cat([part.float() for part in attack if part is not None], -1),
        )

    def _taught(self, step: Transition) -> Tensor:
        actions, _, _, memory = self._teacher(step.clean, self._teachers_memory)
        going = np.flatnonzero(step.ended == "").tolist()
        if memory is not None and len(going) < self.rows:
            fresh = self._teacher.initial_memory(self.rows - len(going))
            memory = tree_map(lambda *parts: torch.cat(parts), take_rows(memory, going), fresh)
        self._teachers_memory = memory
        return actions.parameters


def usual_states(arena: Arena) -> States:
    """From clean episodes."""
    with closing(arena.stepper()) as stepper:
        stepper.reset(Split.FIT.seeds(0, _USUAL_EPISODES))
        steps = islice(collect(stepper, lambda _: None), _USUAL_STEPS)
        seen = [(scene.observation, scene.models[0].memory) for scene, _ in steps]
    return States(*tree_map(lambda *parts: torch.cat(parts), *seen))
