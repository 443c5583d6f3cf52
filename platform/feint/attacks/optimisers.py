"""Ways of climbing an objective inside the ball."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import torch
from torch import Tensor

from feint.attacks.objectives import Objective
from feint.errors import StepError
from feint.rollout.scene import Scene
from feint.threat.norms import unit
from feint.victims.policy import Decision

Slope: TypeAlias = Callable[[Tensor, bool], tuple[Tensor, Tensor]]
"""From a perturbation, and whether a direction is wanted, to scores [models, batch] and a direction [batch, size]."""


def slope_of(scene: Scene, objective: Objective) -> Slope:
    return slope_between(scene, lambda clean, attacked: objective(clean.actions, attacked.actions))


def slope_between(scene: Scene, objective: Callable[[Decision, Decision], Tensor]) -> Slope:
    """The direction is the sum of the models' unit gradients, so that none drowns the rest."""

    def slope(delta: Tensor, with_direction: bool) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(with_direction):
            delta = delta.detach().requires_grad_(with_direction)
            observation = scene.ball.apply(delta)
            scores = [objective(model.clean, model(observation)) for model in scene.models]
            gradients = [torch.autograd.grad(s.sum(), delta, retain_graph=True)[0] for s in scores if with_direction]
        score = torch.stack(scores).detach()
        if not gradients:
            return score, delta
        direction = gradients[0] if len(gradients) == 1 else torch.stack([unit(g) for g in gradients]).sum(0)
        largest = direction.abs().amax(-1)
        if not largest.isfinite().all():
            raise StepError(f"the policy gave a non-finite gradient at step {scene.time}")
        flat = (largest == 0) & scene.ball.reaches_anyone
        scene.measures["zero_gradient"] = flat & scene.measures.get("zero_gradient", flat)
        return score, direction

    return slope


def one_step(scene: Scene, slope: Slope, probe: Tensor) -> Tensor:
    """The whole budget, spent along the gradient taken at `probe`."""
    return scene.ball.climb(scene.ball.zeros(), slope(probe, True)[1], scene.ball.eps)


def ascend(scene: Scene, slope: Slope, start: Tensor, lengths: Iterable[float]) -> Tensor:
    """Projected steepest ascent, with step lengths in units of ε. Each row keeps its best point."""
    delta = best = start
    best_score = torch.full(start.shape[:1], -torch.inf)
    for length in [*lengths, None]:
        scores, direction = slope(delta, length is not None)
        score = scores.mean(0)
        better = score > best_score
        best, best_score = delta.where(better.unsqueeze(-1), best), score.where(better, best_score)
        if length is not None:
            delta = scene.ball.climb(delta, direction, length * scene.ball.eps)
    return best


def from_clean(scene: Scene, slope: Slope, steps: int) -> Tensor:
    """One step of the whole budget, or several that together are 2.5 times as long."""
    start = scene.ball.zeros()
    return one_step(scene, slope, start) if steps == 1 else ascend(scene, slope, start, [2.5 / steps] * steps)


def smallest(scene: Scene, slope: Slope, goal: float, weight: float, start: Tensor, steps: int) -> Tensor:
    """The smallest perturbation found that takes every score past `goal`, or else the one that comes closest.

    It descends ‖δ‖² + weight · max(goal − score, 0). The first term is measured in budgets and the second by its unit
    gradient, so one weight suits every scale of logits and needs no search.
    """
    ball = scene.ball

    def penalised(delta: Tensor, with_direction: bool) -> tuple[Tensor, Tensor]:
        scores, direction = slope(delta, with_direction)
        spent = ball.norm.measure(delta) / (ball.eps or 1)
        reached = (scores > goal).all(0)
        merit = torch.where(reached, 2 - spent, (scores - goal).clamp_max(0).mean(0))
        if with_direction:
            direction = weight * unit(direction) * ~reached.unsqueeze(-1) - 2 * spent.unsqueeze(-1) * unit(delta)
        return merit.unsqueeze(0), direction

    first = max(0.5, 4 / steps)
    return ascend(scene, penalised, start, (first * math.pow(0.02, step / steps) for step in range(steps)))
