"""CopyCAT: a mask for each action makes the victim take that action, so it can be made to follow any policy."""

from collections.abc import Set
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.collection import Collection
from feint.attacks.masks.queries import Oracle
from feint.attacks.masks.trainer import log_chance
from feint.attacks.masks.universal import Universal, product_of
from feint.attacks.needs import Need
from feint.base.settings import Count, Keyword, Positive, Whole
from feint.base.trees import tree_map
from feint.learning.examples import Examples
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_VARIED = {"mix": ["none", "fgsm"], "steps": 10_000, "switch_every": 100, "explore": True}
"""Another policy leads the victim to observations that its own clean play never shows."""


class CopyCAT(Universal):
    """Hussenot et al.: add the mask of the action that the target wants, or else of the victim's worst."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients", "a_single_discrete_action"})
    aims: ClassVar[bool] = True
    version: ClassVar[int] = 3

    data: Collection = Collection()
    """The observations to train on. Unless given, 10,000 steps of clean play, FGSM and random actions."""
    learning_rate: Positive = 0.3
    """Adam's, as a share of the budget for one number. It decays to a twentieth."""
    temperature: Positive | None = None
    """Divides logits and Q-values. Unless given, a quarter of their usual spread, or all of it for substitutes."""
    ensemble: Annotated[Literal["each", "dirichlet"], Keyword] = "each"
    """With substitutes: fool `each` of them, or a random mixture of their probabilities, as in Eq. 4."""
    candidates: Annotated[Count, Field(le=1000)] = 1
    """With `access: query` and substitutes: the sets of masks to train, of which queries choose. The paper has 100."""
    trials: Count = 64
    """Queries of the victim for each of those masks."""
    queries: Whole | None = None
    """The most that then refine the chosen masks: 100,000 on images and 10,000 on vectors, unless given. The paper
    has 0."""
    answers: Annotated[Literal["scores", "actions"], Keyword] = "scores"
    """What a query tells: the victim's logits or Q-values, where it has any, or only its action."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update={"data": self.data.sized(pixels, offers, _VARIED)})

    def seconds(self, pixels: bool, models: int) -> float:
        return 5 + self.updates * self.batch * 6 * models * (1e-3 if pixels else 5e-5)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        examples = self.examples(fitting)
        masks = self._trained(examples, fitting)
        if not arena.queried:
            return product_of(masks, examples.ball)
        oracle = Oracle(arena, examples, self.answers == "scores", self.seed)
        masks, success = oracle.competition(masks, self.trials)
        if queries := (100_000 if arena.pixels else 10_000) if self.queries is None else self.queries:
            # A mask that fails on the victim starts from half its size, which leaves it room to move.
            masks = oracle.refined(masks * (1 + success.unsqueeze(-1)) / 2, queries, fitting.monitor, self.updates)
        return product_of(masks, examples.ball, queries=oracle.queries)

    def _trained(self, examples: Examples, fitting: Fitting) -> Tensor:
        """[sets × actions, size], by the gradients of the victim or of its substitutes."""
        arena = fitting.arena
        actions, sets = int(arena.spaces[1].n), self.candidates if arena.queried else 1  # type: ignore[attr-defined]
        rows = torch.arange(sets * actions).repeat_interleave(self.batch)
        # A low temperature spends the budget on the observations that still fail. A transfer needs wide margins.
        share = 0.25 if arena.threat.access == "white_box" else 1
        temperatures = [self.temperature or share * spread for spread in examples.spreads]

        def loss(masks: Tensor, rng: np.random.Generator) -> Tensor:
            drawn = examples.at(rng.integers(len(examples), size=actions * self.batch))
            clean, steps = tree_map(lambda x: torch.cat([x] * sets), drawn)
            seen = self.masked(clean, masks, rows, examples.ball, rng)
            opinions = zip(examples.decisions(seen, steps, rng), temperatures, strict=True)
            logits = (found.actions.parameters / temperature for found, temperature in opinions)
            chances = torch.stack([log_chance(scaled, rows % actions) for scaled in logits], -1)
            if self.ensemble == "each":
                return -chances.mean()  # Eq. 3
            weights = torch.as_tensor(rng.dirichlet(np.ones(len(arena.models)), len(rows))).float()
            return -(chances + weights.log()).logsumexp(-1).mean()  # Eq. 4

        return self.learn(loss, (sets * actions, examples.ball.shape[1]), examples.ball, fitting.monitor)

    def attacker(self, product: Product, arena: Arena) -> "Lookup":
        return Lookup(product.tensors["masks"])


class Lookup:
    def __init__(self, masks: Tensor) -> None:
        self._masks = masks

    def propose(self, scene: Scene) -> Tensor:
        return self._masks.index_select(0, scene.aim())
