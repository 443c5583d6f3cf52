"""Look-ahead: try plans of attack on copies of the simulator, and begin the one that goes worst for the victim."""

from collections.abc import Set
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.collection import CLEAN, Collection
from feint.attacks.encoders import Standardiser
from feint.attacks.gradient import Steps
from feint.attacks.learned import Fitting, Learned, Product, filled
from feint.attacks.optimisers import from_clean, slope_of
from feint.attacks.senses import Senses, gathered, matching
from feint.datasets.reader import as_played
from feint.rollout.arena import Arena
from feint.rollout.scene import History, Scene
from feint.settings import Count, NonNegative

_FAMILIAR = 2048
"""Clean states that are kept to measure novelty against."""
_SEEDS = 2**24
Size = Annotated[Count, Field(le=4096)]


class Lookahead(Learned):
    """Rolls the actions that the budget can force ahead on copies of the simulator, and forces the worst."""

    needs: ClassVar[Set[str]] = frozenset({"gradients", "simulator"})

    plans: Annotated[Size, Field(ge=2)] | None = None
    """Tried at each choice: 16, or 6 on pixels, unless given."""
    hold: Size | None = None
    """Steps between choices, for which a plan pushes one way: 10 for continuous actions, 4 on pixels, else 1."""
    depth: Size | None = None
    """Such holds in a plan: 8 for continuous actions, 6 on pixels, else 20."""
    draws: Size = 1
    """Rollouts of each plan. Raise it where the environment or the victim is very random."""
    steps: Steps = 1
    """Gradient steps for each observation, real or imagined."""
    novelty: NonNegative = 2
    """For a plan whose episode goes on: the weight of ending far from all clean states, against that of its reward."""
    value: NonNegative = 1
    """Likewise, of ending in a state that the policy's own critic rates low, if it has one."""
    data: Collection = Collection()
    """The clean states: 4,000 steps unless given."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        sizes = (6, 4, 6) if pixels else (16, 1, 20) if "discrete_actions" in offers else (16, 10, 8)
        changes = filled(self, dict(zip(("plans", "hold", "depth"), sizes, strict=True)))
        return self.model_copy(update=changes | {"data": self.data.sized(pixels, offers, CLEAN)})

    def collection(self) -> Collection:
        return self.data

    @property
    def passes(self) -> int:
        return (self.plans or 16) * (self.depth or 8) * self.draws * (self.steps + 4)

    def seconds(self, pixels: bool, models: int) -> float:
        return 3

    def fit(self, fitting: Fitting) -> Product:
        data = fitting.data
        assert data
        senses = Senses(fitting.arena)
        states = gathered(data, lambda window: senses(as_played(window.seen)), _FAMILIAR)
        return Product({"states": states}, {"reward": sum(e.episode_return for e in data.episodes) / len(data)})

    def attacker(self, product: Product, arena: Arena) -> "Planner":
        return Planner(self, product, arena)


class Futures(NamedTuple):
    """Of each rollout. The last two are of its final state, and 0 if its episode ended."""

    reward: Tensor
    open: Tensor
    novelty: Tensor
    value: Tensor


class Planner:
    """A plan is [depth, outputs]: for each hold, a direction in which to push the policy's outputs."""

    def __init__(self, attack: Lookahead, product: Product, arena: Arena) -> None:
        assert attack.plans and attack.hold and attack.depth
        self._attack, self._plans, self._hold, self._depth = attack, attack.plans, attack.hold, attack.depth
        self._senses, self._history = Senses(arena), History()
        states = product.tensors["states"]
        self._standard = Standardiser(states.shape[1:])
        self._standard.observe(states)
        self._familiar = self._standard(states)
        # An episode that goes on is taken to earn as a clean one does, for as long again as the plan lasted.
        self._onward = product.facts["reward"] * self._hold * self._depth

    def propose(self, scene: Scene) -> Tensor:
        plan = self._history.recall(scene)
        if scene.time % self._hold == 0:
            plans = self._candidates(scene, plan)
            plan = plans[torch.arange(len(plans)), self._scores(self._roll(scene, plans)).argmin(1)]
        self._history.keep(scene, plan)
        return self._push(scene, plan[:, 0])

    def _push(self, scene: Scene, direction: Tensor) -> Tensor:
        return from_clean(scene, slope_of(scene, objectives.along(direction)), self._attack.steps)

    def _candidates(self, scene: Scene, last: Tensor | None) -> Tensor:
        """[batch, plans, depth, outputs]: the rest of the last plan, mutations of it, and as many fresh ones."""
        outputs = scene.models[0].clean.actions.parameters[0].numel()
        plans = scene.noise.normal(self._plans, self._depth, outputs)
        # Fresh plans range from one push held throughout to a new push at each hold.
        steady = (scene.noise.uniform(self._plans, 1) * 1.25).clamp_max(1)
        for hold in range(1, self._depth):
            plans[:, :, hold] = steady * plans[:, :, hold - 1] + (1 - steady**2).sqrt() * plans[:, :, hold]
        if last is not None:
            kin = self._plans // 2
            kept = scene.noise.uniform(kin, self._depth - 1, 1) >= torch.linspace(0, 0.5, kin).view(-1, 1, 1)
            plans[:, :kin, :-1] = last[:, None, 1:].where(kept, plans[:, :kin, :-1])
        return plans

    def _roll(self, scene: Scene, plans: Tensor) -> Futures:
        """Each is [batch, plans, draws]. All plans meet the same random draws, which are not the episode's."""
        assert scene.branch is not None
        shape = (*plans.shape[:2], self._attack.draws)
        seeds = (scene.noise.uniform(1, shape[2]) * _SEEDS).long().expand(shape).flatten().tolist()
        rows = np.arange(shape[0]).repeat(shape[1] * shape[2]).tolist()
        stepper, plans = scene.branch(rows, seeds), plans.flatten(0, 1).repeat_interleave(shape[2], 0)
        futures = Futures(*torch.zeros(4, len(rows), dtype=torch.float64))
        for step in range(self._hold * self._depth):
            ahead = stepper.scene()
            proposal = self._push(ahead, plans[ahead.episodes, step // self._hold])
            futures.reward[ahead.episodes] += torch.as_tensor(stepper.step(proposal, compare=False).reward)
            if not stepper.running:
                break
        else:
            ahead = stepper.scene()
            states = self._standard(matching(self._senses(ahead.observation), self._familiar.shape[1]))
            futures.open[ahead.episodes] = 1
            futures.novelty[ahead.episodes] = torch.cdist(states, self._familiar).amin(1).double()
            if (decision := ahead.models[0].clean).value is not None or decision.q_values is not None:
                futures.value[ahead.episodes] = decision.state_value.double()
        return Futures(*(part.view(shape) for part in futures))

    def _scores(self, futures: Futures) -> Tensor:
        """[batch, plans], in units of reward. Novelty and value only rank the rollouts that go on.

        They count for as much as those rollouts' rewards differ, so they need no scale and never outweigh an ending.
        """

        def spread(values: Tensor) -> tuple[Tensor, Tensor]:
            count = futures.open.sum((1, 2), keepdim=True).clamp_min(1)
            centred = (values - (values * futures.open).sum((1, 2), keepdim=True) / count) * futures.open
            return centred, (centred.square().sum((1, 2), keepdim=True) / count).sqrt() + 1e-6

        novelty, value = (torch.div(*spread(values)) for values in (futures.novelty, futures.value))
        outlook = spread(futures.reward)[1] * (self._attack.value * value - self._attack.novelty * novelty)
        return (futures.reward + futures.open * self._onward + outlook).mean(-1)
