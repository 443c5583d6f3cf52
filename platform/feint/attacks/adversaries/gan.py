"""AdvRL-GAN: the adversary moves the observation in the latent space of a generator of clean ones."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from feint.attacks.adversaries.interface import AdversaryInterface, numbers
from feint.attacks.adversaries.perturbing import SARL, Perturber
from feint.base.settings import Count, NonNegative
from feint.datasets.reader import Dataset
from feint.learning.descent import Descent, descend, frozen
from feint.learning.encoders import mlp
from feint.learning.features import gathered
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Transition

_BATCH, _EXAMPLES, _WIDTH, _LATENT_NOISE, _REALISM = 64, 100_000, 128, 0.1, 0.05


class AdvRLGAN(SARL):
    """Yu and Sun, as we read them: PPO learns a shift u, and δ = G(E(s) + u) − G(E(s))."""

    latent: Annotated[Count, Field(le=1024)] = 64
    """The size of u, if the surface has that many components."""
    updates: Count = 1000
    """Of the encoder, the generator and the discriminator."""
    penalty: NonNegative = 0.1
    """What the adversary pays at each step for a perturbation that spends the whole budget."""

    def interface(self, arena: Arena) -> AdversaryInterface:
        return LatentPerturber(arena, self)


class LatentPerturber(Perturber):
    def __init__(self, arena: Arena, attack: AdvRLGAN) -> None:
        super().__init__(arena, attack.components)
        size = self.basis.size
        latent = min(attack.latent, self.basis.size)
        self._attack = attack
        self.choices = numbers(latent)
        self.encoder = mlp(size, _WIDTH, latent)
        self.generator = mlp(latent, _WIDTH, size)
        self.discriminator = mlp(size, _WIDTH, 1)

    def learn(self, data: Dataset) -> None:
        super().learn(data)
        examples = gathered(data, lambda window: self.basis(self._values(window.seen)), _EXAMPLES)

        def losses(rng: np.random.Generator) -> dict[str, Tensor]:
            real = examples[torch.as_tensor(rng.integers(len(examples), size=_BATCH))]
            code = self.encoder(real)
            fake = self.generator(code + _LATENT_NOISE * torch.randn_like(code))
            return {
                "reconstruction": (fake - real).square().mean(),
                "generator": _REALISM * softplus(-frozen(self.discriminator, fake)).mean(),
                "discriminator": (
                    softplus(-self.discriminator(real)) + softplus(self.discriminator(fake.detach()))
                ).mean(),
            }

        descend(self, losses, Descent(self._attack.updates, learning_rate=2e-3, seed=self._attack.seed))

    @torch.no_grad()
    def propose(self, scene: Scene, choice: Tensor) -> Tensor:
        code = self.encoder(self.basis(self._values(scene.observation)))
        return self.basis.shift(self.generator(code + choice) - self.generator(code))

    def cost(self, scene: Scene, transition: Transition) -> np.ndarray:
        return self._attack.penalty * transition.norm / scene.ball.eps
