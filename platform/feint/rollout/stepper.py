"""One step of a batch of attacked episodes. The threat is enforced here, whatever the attack did."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.envs import spaces_of
from feint.envs.batch import EnvBatch
from feint.envs.recipe import Recipe
from feint.errors import StepError
from feint.rollout.scene import Model, Scene
from feint.rollout.targets import Target, TargetPolicy
from feint.seeds import Noise, Stream
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.trees import Tree, tree_map
from feint.victims.policy import ActionMode, Policy

MAX_STEPS = 27_000
"""Half an hour of an Atari game at four frames a step, which is the usual limit."""


def units_of(victim: Policy) -> Tree:
    """The raw length of one unit of ε on a vector, if that is not 1."""
    return victim.normalizer.std if victim.normalizer else None


@dataclass(frozen=True)
class Transition:
    """What happened in one step. Rows are the episodes that were running."""

    episodes: np.ndarray
    """Each row's place in the list of seeds."""
    clean: Tree
    """The environment's own observation."""
    delivered: Tree
    perturbation: Tensor | None
    """[batch, size] in units of ε, as measured after delivery."""
    norm: np.ndarray
    greedy_clean: Tensor
    """The victim's greedy action, had this step been left alone."""
    greedy: Tensor
    action: Tensor
    reward: np.ndarray
    ended: np.ndarray
    """'', 'terminated', 'truncated' or 'capped'."""
    measures: dict[str, Tensor]
    won: list[bool | None]


class Stepper:
    """Plays `victim` in a batch of environments. Finished episodes leave the batch."""

    def __init__(
        self,
        victim: Policy,
        threat: Threat | None = None,
        *,
        max_steps: int,
        substitutes: Sequence[Policy] = (),
        recipe: Recipe | None = None,
        action_mode: ActionMode | None = None,
        surface: Surface | None = None,
        target: Target = None,
    ) -> None:
        """`surface` sets the units of ε, where they are not those of the policy that plays."""
        recipe = recipe or victim.recipe
        self._victim, self._substitutes, self._threat, self._max_steps = victim, substitutes, threat, max_steps
        self._samples = (action_mode or victim.action_mode) == "sample"
        self._envs, self._target = EnvBatch(recipe), target
        self._followed = [target] if isinstance(target, TargetPolicy) else []
        if threat is not None:
            self._surface = surface or Surface(spaces_of(recipe)[0], threat.surface, units_of(victim), recipe.stacked)
            self._attackers_surface = copy.deepcopy(self._surface)

    def reset(self, seeds: Sequence[int]) -> None:
        self._seeds, self._episodes, self._time = list(seeds), np.arange(len(seeds)), 0
        self._clean = self._seen = self._envs.reset(seeds)
        self._memory = self._victim.initial_memory(len(seeds))
        self._substitute_memories = tuple(policy.initial_memory(len(seeds)) for policy in self._substitutes)
        self._policy_noise, self._attack_noise = Noise(seeds, Stream.POLICY), Noise(seeds, Stream.ATTACK)
        self._last: Tree = (None, None)
        self._scene: Scene | None = None
        for target in self._followed:
            target.reset(seeds)

    @property
    def running(self) -> int:
        return len(self._episodes)

    def scene(self) -> Scene:
        assert self._threat is not None
        observation = tree_map(torch.clone, self._seen)
        known = [(self._victim, self._memory)]
        if self._substitutes or self._threat.access == "black_box":
            known = list(zip(self._substitutes, self._substitute_memories, strict=True))
        gradients, agents = self._threat.access != "query" or bool(self._substitutes), self._surface.agents
        models = [Model(policy, observation, memory, gradients, agents) for policy, memory in known]
        ball = Ball(self._threat, self._attackers_surface, observation)
        episodes = torch.tensor(self._episodes)
        self._scene = scene = Scene(observation, ball, models, self._attack_noise, episodes, self._time, *self._last)
        if self._target is not None:
            wanted = self._target.act(self._clean) if isinstance(self._target, TargetPolicy) else scene.worst()
            self._scene = replace(scene, target=wanted.clone(), aimed=[wanted])
        return self._scene

    @torch.no_grad()
    def step(self, proposal: Tensor | None) -> Transition:
        delivered, perturbation, norm = self._deliver(proposal)
        untouched = self._victim(self._seen, tree_map(torch.clone, self._memory)) if norm.any() else None
        decision = self._victim(delivered, self._memory)
        self._require(decision.actions.finite(), "the victim gave a non-finite action")
        greedy = decision.actions.greedy()
        action = decision.actions.sample(self._policy_noise) if self._samples else greedy
        fresh, reward, terminated, truncated, won = self._envs.step(action)
        self._require(torch.as_tensor(reward).isfinite(), "the environment gave a non-finite reward")
        self._time += 1
        capped = "capped" if self._time >= self._max_steps else ""
        transition = Transition(
            episodes=self._episodes,
            clean=self._clean,
            delivered=delivered,
            perturbation=perturbation,
            norm=norm,
            greedy_clean=greedy if untouched is None else untouched.actions.greedy(),
            greedy=greedy,
            action=action,
            reward=reward,
            ended=np.where(terminated, "terminated", np.where(truncated, "truncated", capped)),
            measures=self._measures(action),
            won=won,
        )
        self._memory = decision.memory
        self._substitute_memories = tuple(
            None if memory is None else policy(delivered, memory).memory
            for policy, memory in zip(self._substitutes, self._substitute_memories, strict=True)
        )
        self._clean, self._seen = fresh, self._surface.carry(delivered, fresh) if self._threat else fresh
        self._last, self._scene = (action.clone(), torch.tensor(reward)), None
        if (transition.ended != "").any():
            self._keep(np.flatnonzero(transition.ended == "").tolist())
        return transition

    def close(self) -> None:
        self._envs.close()

    def _deliver(self, proposal: Tensor | None) -> tuple[Tree, Tensor | None, np.ndarray]:
        if proposal is None:
            return self._seen, None, np.zeros(self.running)
        assert self._threat is not None
        ball = Ball(self._threat, self._surface, self._seen, exact=True)
        if proposal.shape != ball.shape:
            raise StepError(f"the attack proposed shape {tuple(proposal.shape)}, not scene.ball.shape {ball.shape}")
        self._require(proposal.isfinite(), "the attack proposed a non-finite perturbation")
        delivered, perturbation = ball.deliver(proposal)
        return delivered, perturbation, ball.norm.measure(perturbation).numpy(force=True)

    def _measures(self, action: Tensor) -> dict[str, Tensor]:
        if (scene := self._scene) is None or self._threat is None:
            return {}
        measures = dict(scene.measures)
        if self._threat.access == "query":
            measures["queries"] = torch.full((self.running,), 0 if self._substitutes else scene.models[0].calls)
        if scene.aimed and not action.is_floating_point():
            hits, agents = (action == scene.aimed[0]).reshape(self.running, -1), self._surface.agents
            measures["success_rate"] = (hits if agents is None else hits[:, agents]).all(-1)
        return measures

    def _require(self, holds: Tensor, fault: str) -> None:
        if not holds.all():
            row = int((~holds).nonzero()[0, 0])
            raise StepError(f"{fault} at step {self._time} of seed {self._seeds[self._episodes[row]]}")

    def _keep(self, rows: list[int]) -> None:
        self._episodes = self._episodes[rows]
        parts: list[Any] = [self._envs, self._policy_noise, self._attack_noise, *self._followed]
        for part in parts:
            part.keep(rows)
        state = (self._clean, self._seen, self._memory, self._substitute_memories, self._last)
        self._clean, self._seen, self._memory, self._substitute_memories, self._last = tree_map(
            lambda x: x[rows], state
        )
