"""CopyCAT: a mask for each action makes the victim take that action, so it can be made to follow any policy."""

from collections.abc import Set
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.masks.trainer import log_chance
from feint.attacks.masks.universal import Universal, product_of
from feint.attacks.needs import Need
from feint.base.settings import Count, Keyword
from feint.base.trees import tree_map
from feint.learning.examples import Examples
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_SELECTION_BATCH = 8


class CopyCAT(Universal):
    """Hussenot et al.: add the mask of the action that the target wants, or else of the victim's worst."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients", "a_single_discrete_action"})
    aims: ClassVar[bool] = True

    ensemble: Annotated[Literal["each", "dirichlet"], Keyword] = "each"
    """With substitutes: fool `each` of them, or a random mixture of their probabilities, as in Eq. 4."""
    candidates: Annotated[Count, Field(le=1000)] = 4
    """With `access: query` and substitutes: the sets of masks to train, of which queries choose. The paper has 100."""
    trials: Count = 256
    """Queries of the victim for each of those masks."""

    def seconds(self, pixels: bool, models: int) -> float:
        return 5 + self.updates * self.batch * 6 * models * (1e-3 if pixels else 5e-5)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        actions, sets = int(arena.spaces[1].n), self.candidates if arena.queried else 1  # type: ignore[attr-defined]
        rows = torch.arange(sets * actions).repeat_interleave(self.batch)
        examples = self.examples(fitting)

        def loss(masks: Tensor, rng: np.random.Generator) -> Tensor:
            drawn = examples.at(rng.integers(len(examples), size=self.batch))
            clean, steps = tree_map(lambda x: torch.cat([x] * len(masks)), drawn)
            seen = self.masked(clean, masks, rows, examples.ball, rng)
            opinions = zip(examples.decisions(seen, steps, rng), examples.spreads, strict=True)
            logits = (found.actions.parameters / (self.temperature or spread) for found, spread in opinions)
            chances = torch.stack([log_chance(scaled, rows % actions) for scaled in logits], -1)
            if self.ensemble == "each":
                return -chances.mean()  # Eq. 3
            weights = torch.as_tensor(rng.dirichlet(np.ones(len(arena.models)), len(rows))).float()
            return -(chances + weights.log()).logsumexp(-1).mean()  # Eq. 4

        masks = self.learn(loss, (sets * actions, examples.ball.shape[1]), examples.ball, fitting.monitor)
        if sets == 1:
            return product_of(masks, examples.ball)
        wins, queries = self._competition(masks, examples, fitting)
        chosen = wins.view(sets, actions).argmax(0) * actions + torch.arange(actions)
        return product_of(masks[chosen], examples.ball, queries=queries)

    @torch.no_grad()
    def _competition(self, masks: Tensor, examples: Examples, fitting: Fitting) -> tuple[Tensor, int]:
        """How often each mask works on the victim, with other masks on the older frames; and the queries spent."""
        victim = fitting.arena.queried
        rng = np.random.default_rng(self.seed)
        wins = torch.zeros(len(masks))
        assert victim is not None
        as_attacked = self.model_copy(update={"older_frames": "masked"})
        actions = len(masks) // self.candidates
        for start in range(0, self.trials, _SELECTION_BATCH):
            steps = rng.integers(len(examples), size=min(_SELECTION_BATCH, self.trials - start))
            clean, _ = examples.at(steps)
            for row in range(len(masks)):
                seen = as_attacked.masked(clean, masks, torch.full((len(steps),), row), examples.ball, rng)
                wins[row] += (victim(seen, victim.initial_memory(len(steps))).actions.greedy() == row % actions).sum()
        return wins, self.trials * len(masks)

    def attacker(self, product: Product, arena: Arena) -> "Lookup":
        return Lookup(product.tensors["masks"])


class Lookup:
    def __init__(self, masks: Tensor) -> None:
        self._masks = masks

    def propose(self, scene: Scene) -> Tensor:
        return self._masks.index_select(0, scene.aim())
