"""The attacks that follow a gradient at every step: an objective and an optimiser each."""

from collections.abc import Set
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.base import Attack
from feint.attacks.needs import Need
from feint.attacks.optimisers import ascend, one_step, slope_between, slope_of, smallest, until_ahead
from feint.base.settings import Count, Keyword, NonNegative, Positive
from feint.rollout.scene import Scene

Loss = Annotated[Literal["margin", "cross_entropy"], Keyword]
Steps = Annotated[Count, Field(le=100_000)]
_LOSSES = {"margin": objectives.margin, "cross_entropy": objectives.cross_entropy}


def _objective(scene: Scene, loss: str) -> objectives.Objective:
    """Towards the target if the threat names one, and else away from the clean action."""
    return objectives.toward(scene.aim(), loss == "cross_entropy") if scene.targeted else _LOSSES[loss]


def discrete(scene: Scene) -> bool:
    return scene.models[0].discrete


def _start(scene: Scene, at_random: bool = False) -> Tensor:
    """A distance between continuous actions is flat at the clean observation, so it always starts at random."""
    return (
        scene.ball.sample(scene.noise) if at_random or not (discrete(scene) or scene.targeted) else scene.ball.zeros()
    )


class GradientAttack(Attack):
    needs: ClassVar[Set[Need]] = frozenset({"gradients"})

    @property
    def passes(self) -> int:
        return getattr(self, "steps", 1)


class FGSM(GradientAttack):
    """Fast gradient method: one step of the whole budget, away from the clean action or towards the target."""

    aims: ClassVar[bool] = True

    loss: Loss = "margin"
    """For discrete actions: `margin`, or `cross_entropy` as published."""

    def propose(self, scene: Scene) -> Tensor:
        probe = None if discrete(scene) or scene.targeted else _start(scene)
        return one_step(scene, slope_of(scene, _objective(scene, self.loss)), probe)


class Iterative(GradientAttack):
    steps: Steps = 10
    """Gradient steps for each observation."""
    step_size: Positive | None = None
    """As a share of ε; 2.5 / `steps` unless given."""

    def _lengths(self) -> list[float]:
        return [self.step_size or 2.5 / self.steps] * self.steps


class PGD(Iterative):
    """Projected gradient descent, away from the clean action or towards the target."""

    aims: ClassVar[bool] = True

    loss: Loss = "margin"
    """For discrete actions: `margin`, or `cross_entropy` as published."""
    random_start: bool = True
    """Start from a uniform draw in the ball. Continuous actions always do."""
    stop_early: bool = Field(False, exclude_if=lambda value: not value)
    """Stop at the first other action, which is faster but may be a milder one. It applies with `margin`, to the single
    discrete action of a greedy white box."""

    def propose(self, scene: Scene) -> Tensor:
        start = _start(scene, self.random_start)
        single = discrete(scene) and scene.models[0].clean.actions.parameters.ndim == 2
        if not (self.stop_early and self.loss == "margin" and scene.settles and single):
            return ascend(scene, slope_of(scene, _objective(scene, self.loss)), start, self._lengths())
        wanted = scene.aim() if scene.targeted else None
        return until_ahead(
            scene,
            lambda rows: objectives.margin if wanted is None else objectives.toward(wanted[rows]),
            start,
            self._lengths(),
        )


class MAD(Iterative):
    """Maximal action difference: the largest KL divergence from the clean action distribution."""

    def propose(self, scene: Scene) -> Tensor:
        return ascend(scene, slope_of(scene, objectives.divergence), _start(scene, at_random=True), self._lengths())


class LocalWorst(Iterative):
    """Lin et al.: iterative FGSM towards the legal action that each attacked agent rates lowest."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients", "discrete_actions"})

    def propose(self, scene: Scene) -> Tensor:
        return ascend(scene, slope_of(scene, objectives.toward(scene.worst())), scene.ball.zeros(), self._lengths())


class Critic(Iterative):
    """Pattanaik et al.: show the victim the state that its own value function rates lowest."""

    needs: ClassVar[Set[Need]] = frozenset({"gradients", "state_value"})

    def propose(self, scene: Scene) -> Tensor:
        slope = slope_between(scene, lambda _, attacked: -attacked.state_value)
        return ascend(scene, slope, scene.ball.zeros(), self._lengths())


class CarliniWagner(GradientAttack):
    """Carlini and Wagner: the smallest perturbation within the budget that changes the action."""

    steps: Steps = 20
    """Gradient steps for each observation."""
    confidence: NonNegative = 0.001
    """For discrete actions: the lead that another action must gain, in logits or Q-values."""
    shift: Positive = 1.0
    """For continuous actions: the L2 distance that the mean action must move."""
    weight: Positive = 10.0
    """Of changing the action, against the size of the perturbation."""

    def propose(self, scene: Scene) -> Tensor:
        goal = self.confidence if discrete(scene) else self.shift**2
        return smallest(scene, slope_of(scene, objectives.margin), goal, self.weight, _start(scene), self.steps)
