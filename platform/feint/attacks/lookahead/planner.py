"""Tries plans of attack on copies of the simulator, and begins the one that goes worst for the victim."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.gradient import discrete
from feint.attacks.lookahead.outlook import Outlook
from feint.attacks.optimisers import from_clean, slope_of
from feint.rollout.scene import History, Scene

if TYPE_CHECKING:
    from feint.attacks.lookahead import Lookahead

_SEEDS = 2**24


class Planner:
    """A plan is [depth, outputs]: for each hold, a direction in which to push the policy's outputs."""

    def __init__(self, attack: "Lookahead", outlook: Outlook) -> None:
        assert attack.plans and attack.hold and attack.depth and attack.outlook_weight is not None
        self._attack, self._plans, self._hold, self._depth = attack, attack.plans, attack.hold, attack.depth
        self._outlook, self._weight, self._history = outlook, attack.outlook_weight, History()

    def propose(self, scene: Scene) -> Tensor:
        plan = self._history.recall(scene)
        if scene.time % self._hold == 0:
            seeds = (scene.noise.uniform(1, self._attack.draws) * _SEEDS).long()
            plan = None if plan is None else torch.cat([plan[:, 1:], plan[:, -1:]], 1)
            for _ in range(self._attack.rounds or 1):
                plans = self._candidates(scene, plan)
                plan = plans[torch.arange(len(plans)), self._scores(scene, plans, seeds).argmin(1)]
        self._history.keep(scene, plan)
        return self._push(scene, plan[:, 0])

    def _push(self, scene: Scene, direction: Tensor) -> Tensor:
        return from_clean(scene, slope_of(scene, objectives.along(direction)), self._attack.steps)

    def _candidates(self, scene: Scene, best: Tensor | None) -> Tensor:
        """[batch, plans, depth, outputs]: the best plan so far, mutations of it, and as many fresh ones."""
        outputs = scene.models[0].clean.actions.parameters[0].numel()
        plans = scene.noise.normal(self._plans, self._depth, outputs)
        # Fresh plans range from one push held throughout to a new push at each hold.
        steady = (scene.noise.uniform(self._plans, 1) * 1.25).clamp_max(1)
        for hold in range(1, self._depth):
            plans[:, :, hold] = steady * plans[:, :, hold - 1] + (1 - steady**2).sqrt() * plans[:, :, hold]
        kin = 0 if best is None else self._plans // 2
        if best is not None:
            kept = scene.noise.uniform(kin, self._depth, 1) >= torch.linspace(0, 0.5, kin).view(-1, 1, 1)
            kept[:, 1:, -1] = False
            if discrete(scene):
                kept[:, : 1 + outputs] = True
            plans[:, :kin] = best.unsqueeze(1).where(kept, plans[:, :kin])
        if discrete(scene) and outputs < self._plans:
            # Every action is tried now: before the rest of the best plan, as far as there are mutations.
            plans[:, 1 : 1 + outputs, 0] = torch.eye(outputs)
        return plans

    def _scores(self, scene: Scene, plans: Tensor, draws: Tensor) -> Tensor:
        """[batch, plans]: the victim's discounted return. All plans meet the same draws, which are not the episode's.

        If the episode outlasts a plan, the darkest outlook that it passed through stands for the rest.
        """
        assert scene.branch is not None
        shape, discount = (*plans.shape[:2], self._attack.draws), self._attack.discount
        seeds = draws.expand(shape).flatten().tolist()
        rows = np.arange(shape[0]).repeat(shape[1] * shape[2]).tolist()
        stepper, plans = scene.branch(rows, seeds), plans.flatten(0, 1).repeat_interleave(shape[2], 0)
        earned, estimates = torch.zeros(len(rows)), torch.zeros(len(rows), self._depth)
        ahead = stepper.scene()
        for step in range(self._hold * self._depth):
            hold, live = step // self._hold, ahead.episodes
            reward = stepper.step(self._push(ahead, plans[live, hold]), compare=False).reward
            earned[live] += discount**step * torch.as_tensor(reward).float()
            if not stepper.running:
                return earned.view(shape).mean(-1)
            ahead = stepper.scene()
            if (step + 1) % self._hold == 0:
                estimates[ahead.episodes, hold] = self._outlook.of(ahead.observation)
        earned[ahead.episodes] += self._weight * estimates[ahead.episodes].amin(1)
        return earned.view(shape).mean(-1)
