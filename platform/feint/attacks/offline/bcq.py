"""Batch-constrained Q-learning, with the perturbation as the action and minus the victim's reward as the reward."""

from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.offline.base import Offline, QLearner
from feint.attacks.offline.transitions import ReplaySample
from feint.base.settings import Count
from feint.datasets.reader import Dataset, Window
from feint.learning.basis import SAMPLES, Basis
from feint.learning.descent import frozen
from feint.learning.encoders import mlp
from feint.learning.features import gathered, matching
from feint.learning.value import ValueNetwork
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat.norms import unit

_SHIFT, _LATENT_CLIP, _TARGET_PROPOSALS, _PESSIMISM = 0.05, 0.5, 10, 0.75


class BCQ(Offline):
    """Fujimoto et al.: a VAE proposes perturbations like the recorded ones, and a critic picks the most harmful."""

    tau: ClassVar[float] = 0.005
    seconds_per_update: ClassVar[float] = 0.02

    components: Annotated[Count, Field(le=SAMPLES)] = 64
    """A larger surface is reduced to this many principal components of the recorded perturbations."""
    proposals: Annotated[Count, Field(le=10_000)] = 100
    """Among which the critic picks at each step."""

    def learner(self, arena: Arena, inputs: int) -> QLearner:
        return Constrained(arena, inputs, self)


def soft_best(values: Tensor) -> Tensor:
    """From [2 critics, batch, proposals] to the best proposal's blend of the lower and the higher opinion."""
    return (_PESSIMISM * values.amin(0) + (1 - _PESSIMISM) * values.amax(0)).amax(-1)


class Constrained(QLearner):
    def __init__(self, arena: Arena, inputs: int, attack: BCQ) -> None:
        basis = Basis(arena.size, attack.components)
        size, width = basis.size, attack.width
        super().__init__(arena, *(ValueNetwork(inputs, width, action_inputs=size) for _ in range(2)))
        self.basis = basis
        self._proposals = attack.proposals
        self._latent = min(2 * size, 64)
        self.encoder = mlp(inputs + size, width, width, 2 * self._latent)
        self.decoder = mlp(inputs + self._latent, width, width, size)
        self.shifter = mlp(inputs + size, width, width, size)

    def prepare(self, data: Dataset) -> None:
        self.basis.learn(gathered(data, lambda window: window.perturbation.float(), SAMPLES))

    def describe(self, window: Window) -> Tensor:
        return self.basis(window.perturbation.float())

    def offers(self, features: Tensor, noise: Tensor) -> Tensor:
        """[batch, proposals, size]: the action that each of `noise` draws. The features are [batch, 1, inputs]."""
        state = self._standard(features).expand(-1, noise.shape[1], -1)
        action = self.decoder(torch.cat([state, noise.clamp(-_LATENT_CLIP, _LATENT_CLIP)], -1)).detach()
        return action + _SHIFT * self.shifter(torch.cat([state, action], -1)).tanh()

    def _standard(self, features: Tensor) -> Tensor:
        standard = self.critics[0].standard
        return standard(matching(features, len(standard.mean)))

    def losses(self, batch: ReplaySample, target: Self) -> dict[str, Tensor]:
        now, then = batch.now["state"], batch.then["state"][:, None]
        state = self._standard(now)
        action = batch.now["action"]
        count = len(state)
        mean, log_std = self.encoder(torch.cat([state, action], -1)).chunk(2, -1)
        std = log_std.clamp(-4, 4).exp()
        decoded = self.decoder(torch.cat([state, mean + std * torch.randn_like(std)], -1))
        later = target.offers(then, torch.randn(count, _TARGET_PROPOSALS, self._latent))
        wanted = (
            batch.weight * soft_best(torch.stack([critic(then, later) for critic in target.critics])) - batch.reward
        )
        own = self.offers(now[:, None], torch.randn(count, 1, self._latent))[:, 0]
        return {
            "vae": (decoded - action).square().mean() + 0.25 * (mean**2 + std**2 - 1 - 2 * std.log()).mean(),
            "td": torch.stack([critic.loss(critic(now, action), wanted) for critic in self.critics]).sum(),
            "shift": -frozen(self.critics[0], now, own).mean(),
        }

    def propose(self, scene: Scene) -> Tensor:
        features = self.features(scene)[:, None]
        offers = self.offers(features, scene.noise.normal(self._proposals, self._latent))
        best = offers[torch.arange(len(offers)), self.critics[0](features, offers).argmax(-1)]
        # The VAE's mean and the principal components both shrink a perturbation, so it is scaled up to the budget.
        delta = self.basis.mean + self.basis.shift(best)
        ball = scene.ball
        return ball.eps * (delta.sign() if ball.norm.p == torch.inf else unit(delta, ball.norm.p))
