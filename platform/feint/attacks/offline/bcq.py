"""Batch-constrained Q-learning, with the perturbation as the action and minus the victim's reward as the reward."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from feint.attacks.offline.base import Learner, Offline
from feint.attacks.offline.transitions import Batch
from feint.base.settings import Count
from feint.datasets.reader import Dataset, Window
from feint.learning.basis import SAMPLES, Basis
from feint.learning.descent import frozen
from feint.learning.encoders import mlp
from feint.learning.features import gathered
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.threat.norms import unit

_SHIFT, _LATENT_CLIP, _TARGET_PROPOSALS, _PESSIMISM = 0.05, 0.5, 10, 0.75


class BCQ(Offline):
    """Fujimoto et al.: a VAE proposes perturbations like the recorded ones, and a critic picks the most harmful."""

    trailing: ClassVar[float] = 0.005
    seconds_per_update: ClassVar[float] = 0.02

    components: Annotated[Count, Field(le=SAMPLES)] = 64
    """A larger surface is reduced to this many principal components of the recorded perturbations."""
    proposals: Annotated[Count, Field(le=10_000)] = 100
    """Among which the critic picks at each step."""

    def learner(self, arena: Arena, inputs: int) -> Learner:
        return Constrained(arena, inputs, self)


def soft_best(values: Tensor) -> Tensor:
    """From [2 critics, batch, proposals] to the best proposal's blend of the lower and the higher opinion."""
    return (_PESSIMISM * values.amin(0) + (1 - _PESSIMISM) * values.amax(0)).amax(-1)


class Constrained(Learner):
    def __init__(self, arena: Arena, inputs: int, attack: BCQ) -> None:
        super().__init__(arena, inputs)
        self.basis = Basis(len(arena.surface.scale), attack.components)
        size, width = self.basis.size, attack.width
        self._proposals = attack.proposals
        self._latent = min(2 * size, 64)
        self.encoder = mlp(inputs + size, width, width, 2 * self._latent)
        self.decoder = mlp(inputs + self._latent, width, width, size)
        self.shifter = mlp(inputs + size, width, width, size)
        self.critics = nn.ModuleList(mlp(inputs + size, width, width, 1) for _ in range(2))

    def prepare(self, data: Dataset) -> None:
        self.basis.learn(gathered(data, lambda window: window.perturbation.float(), SAMPLES))

    def describe(self, window: Window) -> Tensor:
        return self.basis(window.perturbation.float())

    def offers(self, state: Tensor, noise: Tensor) -> Tensor:
        """[batch, proposals, inputs + size]: the state beside each action that `noise` draws."""
        state = state.unsqueeze(1).expand(-1, noise.shape[1], -1)
        action = self.decoder(torch.cat([state, noise.clamp(-_LATENT_CLIP, _LATENT_CLIP)], -1)).detach()
        return torch.cat([state, action + _SHIFT * self.shifter(torch.cat([state, action], -1)).tanh()], -1)

    def losses(self, batch: Batch, target: Any) -> dict[str, Tensor]:
        state = self.standard(batch.now["state"])
        action = batch.now["action"]
        pair = torch.cat([state, action], -1)
        count = len(state)
        mean, log_std = self.encoder(pair).chunk(2, -1)
        std = log_std.clamp(-4, 4).exp()
        decoded = self.decoder(torch.cat([state, mean + std * torch.randn_like(std)], -1))
        later = target.offers(self.standard(batch.then["state"]), torch.randn(count, _TARGET_PROPOSALS, self._latent))
        onward = soft_best(torch.stack([critic(later).squeeze(-1) for critic in target.critics]))
        wanted = batch.weight * onward - batch.reward
        return {
            "vae": (decoded - action).square().mean() + 0.25 * (mean**2 + std**2 - 1 - 2 * std.log()).mean(),
            "td": torch.stack([(critic(pair).squeeze(-1) - wanted).square().mean() for critic in self.critics]).sum(),
            "shift": -frozen(self.critics[0], self.offers(state, torch.randn(count, 1, self._latent))).mean(),
        }

    def propose(self, scene: Scene) -> Tensor:
        offers = self.offers(self.state(scene), scene.noise.normal(self._proposals, self._latent))
        best = offers[torch.arange(len(offers)), self.critics[0](offers).squeeze(-1).argmax(-1), -self.basis.size :]
        # The VAE's mean and the principal components both shrink a perturbation, so it is scaled up to the budget.
        delta = self.basis.mean + self.basis.shift(best)
        ball = scene.ball
        return ball.eps * (delta.sign() if ball.norm.p == torch.inf else unit(delta, ball.norm.p))
