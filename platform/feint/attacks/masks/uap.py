"""Untargeted universal perturbations."""

from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from feint.attacks.masks.universal import Universal, product_of
from feint.attacks.objectives import cross_entropy, margin
from feint.base.errors import StepError
from feint.base.settings import Count, Keyword
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene, focused
from feint.victims.actions import Actions, Continuous


class UAP(Universal):
    """Tekgul et al.: one mask for every step, which changes as many actions as it can."""

    variant: Annotated[Literal["s", "o", "osfw"], Keyword] = "s"
    """UAP-S covers the surface. UAP-O repeats one frame along the stack. OSFW is one step along the mean gradient."""
    batch: Count = 32
    """Observations in an update."""
    updates: Count = 300
    """Of the mask."""
    first_steps: Count = 60
    """For `osfw`: the steps at the start of the data over which the gradient is averaged."""

    def seconds(self, pixels: bool, models: int) -> float:
        return 5 + self.updates * self.batch * models * (2e-3 if pixels else 1e-4)

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        examples = self.examples(fitting)
        ball = examples.ball

        def opinions(steps: np.ndarray, mask: Tensor, rng: np.random.Generator) -> list[tuple[Actions, Actions]]:
            clean, rows = examples.at(steps)
            with torch.no_grad():
                before = examples.decisions(clean, rows)
            seen = self.masked(clean, mask, torch.zeros(len(steps), dtype=torch.long), ball, rng)
            pairs = zip(before, examples.decisions(seen, rows, rng), strict=True)
            return [(focused(own, arena.surface.agents).actions, attacked.actions) for own, attacked in pairs]

        def loss(mask: Tensor, rng: np.random.Generator) -> Tensor:
            pairs = zip(
                opinions(rng.integers(len(examples), size=self.batch), mask, rng), examples.spreads, strict=True
            )
            return torch.stack([_kept(*pair, self.temperature or spread) for pair, spread in pairs]).mean()

        if self.variant != "osfw":
            stack = arena.spaces[0].shape[0] if arena.recipe.stacked and not ball.newest_frame else 1  # type: ignore[index]
            if self.variant == "o" and arena.threat.surface.features:
                raise StepError("`variant: o` repeats a whole frame; leave out the surface's `features`")
            size = ball.shape[1] // (stack if self.variant == "o" else 1)
            return product_of(self.learn(loss, (1, size), ball, fitting.monitor), ball)
        # A distance between continuous actions is flat at zero, so the gradient is taken beside it.
        rng = np.random.default_rng(self.seed)
        probe = torch.as_tensor(1e-4 * ball.eps * rng.standard_normal(ball.shape, np.float32)).requires_grad_()
        pairs = opinions(np.arange(min(self.first_steps, len(examples))), probe, rng)
        (gradient,) = torch.autograd.grad(sum(cross_entropy(*pair).sum() for pair in pairs), probe)  # type: ignore[arg-type]
        room = torch.full_like(gradient, 1 if arena.surface.pixels else torch.inf)
        return product_of(ball.norm.steepest(gradient, ball.eps, -room, room), ball)

    def attacker(self, product: Product, arena: Arena) -> "Constant":
        return Constant(product.tensors["masks"])


def _kept(clean: Actions, attacked: Actions, temperature: float) -> Tensor:
    """Near 0 once the action has changed, so the mask goes on to the steps that still resist."""
    lead = margin(clean, attacked)
    return -lead if isinstance(clean, Continuous) else softplus(-lead / temperature)


class Constant:
    def __init__(self, mask: Tensor) -> None:
        self._mask = mask

    def propose(self, scene: Scene) -> Tensor:
        return self._mask.expand(scene.ball.shape)
