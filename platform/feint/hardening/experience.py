"""Plays the policy that is being fine-tuned under attack, and keeps what its learners need."""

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
        self.rows = 16 if arena.pixels else 64
        self._teacher = Exploring(arena.models[0], arena.models[0](*usual).actions)
        self._teachers_memory = self._teacher.initial_memory(self.rows)
        self._mixture = mixture
        self._features = Features(arena)
        seeds = count(Split.FIT + int(rng.integers(MAX_SEED)))
        self._stepper = replace(arena, models=[self.student], action_mode="sample").stepper()
        self._stepper.reset(list(islice(seeds, self.rows)))
        self._steps = collect(self._stepper, mixture.propose, seeds)

    @torch.no_grad()
    def sample(self, length: int) -> RolloutBuffer[Experience]:
        """This many steps of each row."""
        buffer = RolloutBuffer[Experience]()
        # A trace would keep the weights as they were when it was made.
        with untraced():
            for scene, step in islice(self._steps, length):
                buffer.add(step, self._experience(scene, step))
        return buffer

    def close(self) -> None:
        self._stepper.close()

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
