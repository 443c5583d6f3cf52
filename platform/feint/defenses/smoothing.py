"""Randomised smoothing."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from feint.base.seeds import Noise
from feint.base.settings import Count, Positive
from feint.base.trees import Tree, tree_map
from feint.defenses.base import Defended, Defense
from feint.learning.stage import Product
from feint.rollout.stepper import units_of
from feint.simulators import spaces_of
from feint.simulators.layout import Layout
from feint.simulators.spaces import numbering
from feint.threat import SurfaceChoice
from feint.threat.surface import Surface
from feint.victims.actions import Continuous, Discrete
from feint.victims.policy import Decision, Policy


class Smoothing(Defense):
    """The policy's outputs are averaged over copies of the observation with Gaussian noise. It certifies nothing."""

    draws: ClassVar[bool] = True

    sigma: Positive = 0.05
    """The noise's deviation, in the units of ε."""
    samples: Annotated[Count, Field(le=4096)] = 16
    """Copies for each observation. An adaptive attack's gradient is the mean over as many of its own."""

    def wrap(self, policy: Policy, product: Product | None) -> Policy:
        return Smoothed(policy, self)


class Smoothed(Defended):
    def __init__(self, policy: Policy, settings: Smoothing) -> None:
        super().__init__(policy, draws=True)
        self._sigma, self._count = settings.sigma, settings.samples
        space = spaces_of(policy.recipe)[0]
        masks = [place for path in policy.mask_paths for place in numbering(space)[path]]
        layout = Layout(space, policy.recipe, masks)
        self._surface = Surface(space, SurfaceChoice(), units_of(policy), stacked=False, layout=layout)

    def drawn(self, observation: Tree, memory: Tree, noise: Noise) -> Decision:
        surface, count = self._surface, self._count
        copies, memory = tree_map(lambda x: x.repeat_interleave(count, 0), (observation, memory))
        shifts = self._sigma * surface.scale.float() * noise.normal(count, len(surface.scale)).flatten(0, 1)
        noisy = surface.write(
            copies, [a + b for a, b in zip(surface.pieces(copies), surface.split(shifts), strict=True)]
        )
        actions, *rest = self.policy(noisy, memory)

        def mean(values: Tensor) -> Tensor:
            return values.unflatten(0, (-1, count)).mean(1)

        if isinstance(actions, Discrete):
            return Decision(Discrete(mean(actions.logits)), *tree_map(mean, tuple(rest)))
        log_std = None if actions.log_std is None else mean(actions.log_std.expand_as(actions.mean))
        return Decision(
            Continuous(mean(actions.mean), log_std, actions.low, actions.high), *tree_map(mean, tuple(rest))
        )
