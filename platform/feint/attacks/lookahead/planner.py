"""Tries plans of attack on copies of the simulator, and begins the one that goes worst for the victim."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.optimisers import from_clean, slope_of
from feint.learning.features import Features
from feint.learning.value import ValueNetwork
from feint.rollout import collect
from feint.rollout.scene import History, Scene
from feint.threat.channels.base import Moves, OpenChannel

_SEEDS = 2**24


@dataclass
class Planner:
    """A plan is [depth, outputs]: for each hold, a direction in which to push the policy's outputs.

    The numbers are the settings of `lookahead`.
    """

    value: ValueNetwork
    features: Features
    channel: OpenChannel
    moves: Moves
    plans: int
    hold: int
    depth: int
    rounds: int
    outlook_weight: float
    draws: int
    steps: int
    discount: float
    _history: History = field(default_factory=History)

    def propose(self, scene: Scene) -> Tensor:
        plan = self._history.recall(scene)
        scene.measures["simulated_steps"] = torch.zeros(scene.ball.shape[0])
        if scene.time % self.hold == 0:
            seeds = (scene.noise.uniform(1, self.draws) * _SEEDS).long()
            plan = None if plan is None else torch.cat([plan[:, 1:], plan[:, -1:]], 1)
            for _ in range(self.rounds):
                plans = self._candidates(scene, plan)
                plan = plans[torch.arange(len(plans)), self._scores(scene, plans, seeds).argmin(1)]
        self._history.keep(scene, plan)
        return scene.traced(self._push, plan[:, 0])

    def _pushed(self, directions: Tensor, copies: Scene) -> Tensor:
        return copies.traced(self._push, directions[copies.episodes])

    def _push(self, scene: Scene, direction: Tensor) -> Tensor:
        def steer(outputs: Tensor) -> Tensor:
            return from_clean(scene, slope_of(scene, objectives.along(outputs)), self.steps)

        return self.channel.moved(scene.ball, direction, steer)

    def _candidates(self, scene: Scene, best: Tensor | None) -> Tensor:
        """[batch, plans, depth, outputs]: the best plan so far, mutations of it, and as many fresh ones."""
        outputs, discrete, _ = self.moves
        plans = scene.noise.normal(self.plans, self.depth, outputs)
        # Fresh plans range from one push held throughout to a new push at each hold.
        steady = (scene.noise.uniform(self.plans, 1) * 1.25).clamp_max(1)
        for hold in range(1, self.depth):
            plans[:, :, hold] = steady * plans[:, :, hold - 1] + (1 - steady**2).sqrt() * plans[:, :, hold]
        mutations = 0 if best is None else self.plans // 2
        if best is not None:
            kept = scene.noise.uniform(mutations, self.depth, 1) >= torch.linspace(0, 0.5, mutations).view(-1, 1, 1)
            kept[:, 1:, -1] = False
            if discrete:
                kept[:, : 1 + outputs] = True
            plans[:, :mutations] = best.unsqueeze(1).where(kept, plans[:, :mutations])
        if discrete and outputs < self.plans:
            # Every action is tried now: before the rest of the best plan, as far as there are mutations.
            plans[:, 1 : 1 + outputs, 0] = torch.eye(outputs)
        return plans

    def _scores(self, scene: Scene, plans: Tensor, draws: Tensor) -> Tensor:
        """[batch, plans]: the victim's discounted return. All plans meet the same draws, which are not the episode's.

        If the episode outlasts a plan, the lowest value of a state that it passed through stands for the rest.
        """
        assert scene.branch is not None
        shape = (*plans.shape[:2], self.draws)
        seeds = draws.expand(shape).flatten().tolist()
        rows = np.arange(shape[0]).repeat(shape[1] * shape[2]).tolist()
        copies = scene.branch(rows, seeds)
        plans = plans.flatten(0, 1).repeat_interleave(shape[2], 0)
        earned = torch.zeros(len(rows))
        played = torch.zeros(len(rows))
        estimates = torch.zeros(len(rows), self.depth)
        for hold in range(self.depth):
            steps = islice(collect(copies, partial(self._pushed, plans[:, hold])), self.hold)
            for time, (ahead, step) in enumerate(steps, hold * self.hold):
                earned[ahead.episodes] += self.discount**time * torch.as_tensor(step.earned).float()
                played[ahead.episodes] += 1
            if not copies.running:
                break
            ahead = copies.scene()
            estimates[ahead.episodes, hold] = self.value(self.features.of(ahead))
        else:
            earned[ahead.episodes] += self.outlook_weight * estimates[ahead.episodes].amin(1)
        scene.measures["simulated_steps"] += played.view(shape).sum((1, 2))
        return earned.view(shape).mean(-1)
