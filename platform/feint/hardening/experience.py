"""Plays the policy that is being fine-tuned, and keeps what its learner needs."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from feint.base.devices import take_rows, to_device
from feint.base.seeds import Split
from feint.base.trees import Tree, tree_map
from feint.hardening.blinding import Blinding
from feint.hardening.curriculum import CHANCE, CLEAN, KINDS, Curriculum
from feint.hardening.exploration import Exploring
from feint.hardening.objective import Reward
from feint.learning.buffer import RolloutBuffer
from feint.learning.features import Features
from feint.rollout import collect
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Transition
from feint.victims.actions import Actions, Discrete
from feint.victims.graph.tracing import untraced
from feint.victims.policy import Policy

_USUAL_EPISODES, _USUAL_STEPS = 4, 200


class States(NamedTuple):
    observation: Tree
    memory: Tree


class Experience(NamedTuple):
    """Each part is [steps, ...]."""

    episode: Tensor
    clean: Tree
    delivered: Tree
    memory: Tree
    action: Tensor
    """As it was chosen, whatever the threat then made of it."""
    teachers: Tensor
    """The parameters of the original policy's actions on the true state."""
    is_clean: Tensor
    """Whether its episode meets no threat."""
    is_within_threat: Tensor
    """Under greater errors, the teacher's actions could be matched only by giving up the feedback that they need."""
    features: Tensor
    """Of the true state."""
    privileged: Tensor
    """What else the critic is told: the step's number, the kind of episode, and what the threat has done."""

    def rows(self, index: Tensor) -> "Experience":
        return Experience(*tree_map(lambda part: part[index], tuple(self)))


class Sequences(NamedTuple):
    """Runs of consecutive steps of one episode, through which a memory is trained. Each part is [sequences, length]."""

    steps: Tensor
    """Their indices. A run that ends early repeats its last."""
    is_real: Tensor

    @classmethod
    def of(cls, episodes: Tensor, length: int) -> "Sequences":
        """Every step is in one."""
        by_episode, order = episodes.sort(stable=True)
        places = torch.arange(len(order))
        firsts = places[(places - torch.searchsorted(by_episode, by_episode)) % length == 0]
        lasts = torch.searchsorted(by_episode, by_episode[firsts], right=True)[:, None] - 1
        wanted = firsts[:, None] + torch.arange(length)
        return cls(order[wanted.minimum(lasts)], wanted <= lasts)


def unrolled(policy: Policy, experience: Experience, steps: Tensor) -> Actions:
    """Its actions at `steps.flatten()`. Each sequence sets out from the memory that was stored, and carries its own."""
    memory = tree_map(lambda part: part[steps[:, 0]], experience.memory)
    played = []
    for rows in steps.T:
        actions, _, _, memory = policy(tree_map(lambda part, rows=rows: part[rows], experience.delivered), memory)
        played.append(actions.parameters)
    outputs = torch.stack(played, 1).flatten(0, 1)
    return Discrete(outputs) if isinstance(actions, Discrete) else replace(actions, mean=outputs)


class Sampler:
    """Keeps a batch of episodes going, with the original policy beside each as its teacher."""

    def __init__(
        self,
        student: Exploring,
        teacher: Exploring,
        curriculum: Curriculum,
        reward: Reward,
        blinding: Blinding | None = None,
    ) -> None:
        """With `blinding`, the teacher sees no opponent but the usual one."""
        self._blinding = blinding
        self.arena = arena = curriculum.arena
        self.rows = min(16 if arena.pixels else 64, arena.most_rows)
        self._teacher, self._curriculum, self._reward = teacher, curriculum, reward
        self._teachers_memory = teacher.initial_memory(self.rows)
        self._features = Features(arena)
        self._stepper = replace(arena, models=[student], action_mode="greedy").stepper(copied=False)
        self._stepper.time_limits = curriculum.time_limits
        self._stepper.reset(list(islice(curriculum, self.rows)))
        self._steps = collect(self._stepper, curriculum.propose, curriculum)

    @torch.no_grad()
    def sample(self, length: int) -> RolloutBuffer[Experience]:
        """This many steps of each row."""
        buffer = RolloutBuffer[Experience]()
        # A trace would keep the weights as they were when it was made.
        with untraced():
            for scene, step in islice(self._steps, length):
                rewards = self._reward(step)
                self._curriculum.note(step, rewards, self._reward)
                buffer.add(step, self._experience(scene, step), rewards)
        return buffer

    def close(self) -> None:
        self._stepper.close()

    def _experience(self, scene: Scene, step: Transition) -> Experience:
        assert scene.ages is not None
        kinds = torch.as_tensor(self._curriculum.kinds(step.episodes))
        done = None if self.arena.pixels else step.perturbation
        multiples = self._curriculum.multiples(step.episodes)
        privileged = (scene.ages[:, None], one_hot(kinds, KINDS), multiples, scene.threat_state, done)
        return Experience(
            episode=step.places,
            clean=step.clean,
            delivered=step.delivered,
            memory=scene.models[0].memory,
            action=to_device(step.greedy_clean),
            teachers=self._taught(step, kinds),
            is_clean=kinds == CLEAN,
            is_within_threat=multiples[:, 0] <= 1,
            features=self._features(scene.observation),
            privileged=torch.cat([part.float() for part in privileged if part is not None], -1),
        )

    def _taught(self, step: Transition, kinds: Tensor) -> Tensor:
        seen = self._blinding.as_usual(step.clean, kinds > CHANCE) if self._blinding else step.clean
        actions, _, _, memory = self._teacher(seen, self._teachers_memory)
        going = np.flatnonzero(step.ended == "").tolist()
        if memory is not None and len(going) < self.rows:
            fresh = self._teacher.initial_memory(self.rows - len(going))
            memory = tree_map(lambda *parts: torch.cat(parts), take_rows(memory, going), fresh)
        self._teachers_memory = memory
        return actions.parameters


def usual_states(arena: Arena) -> States:
    """From clean episodes."""
    with closing(arena.stepper(copied=False)) as stepper:
        stepper.reset(Split.FIT.seeds(0, _USUAL_EPISODES))
        steps = islice(collect(stepper, lambda _: None), _USUAL_STEPS)
        seen = [(scene.observation, scene.models[0].memory) for scene, _ in steps]
    return States(*tree_map(lambda *parts: torch.cat(parts), *seen))
