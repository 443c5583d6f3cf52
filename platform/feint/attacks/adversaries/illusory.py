"""PIA: SA-RL that pays for showing the victim a transition that clean play would not give."""

import numpy as np
import torch
from torch import Tensor

from feint.attacks.adversaries.interface import AdversaryInterface
from feint.attacks.adversaries.perturbing import SARL, Perturber
from feint.attacks.offline.transitions import ReplayBuffer
from feint.base.settings import Count, NonNegative
from feint.datasets.reader import Dataset, Window
from feint.learning.descent import Descent, descend
from feint.learning.encoders import ActionCode, mlp
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Transition

_BATCH, _SCORED, _DUAL_RATE = 128, 4096, 0.01


class PIA(SARL):
    """Franzmeyer et al., as we read them: an adversary whose observations must follow the clean dynamics."""

    updates: Count = 1000
    """Of the model of clean dynamics."""
    tolerance: NonNegative | None = None
    """The mean squared surprise that is allowed; unless given, the 95th percentile of clean play's."""

    def interface(self, arena: Arena) -> AdversaryInterface:
        return PlausiblePerturber(arena, self)


class PlausiblePerturber(Perturber):
    def __init__(self, arena: Arena, attack: PIA) -> None:
        super().__init__(arena, attack.components)
        self._attack = attack
        self._code = ActionCode(arena.spaces[1])
        self.dynamics = mlp(self.basis.size + self._code.size, 128, 128, self.basis.size)
        self.price, self._allowed = 1.0, 0.0

    def learn(self, data: Dataset) -> None:
        super().learn(data)

        def columns(window: Window) -> dict[str, Tensor]:
            return {"shown": self.basis(self._values(window.seen)), "action": self._code(window["action"])}

        transitions = ReplayBuffer(data, columns, discount=1)

        def surprises(rng: np.random.Generator, count: int) -> Tensor:
            batch = transitions.draw(rng, count)
            expected = self._expected(batch.now["shown"], batch.now["action"])
            return (batch.then["shown"] - expected).square().mean(-1) * (batch.weight > 0)

        descent = Descent(self._attack.updates, learning_rate=2e-3, seed=self._attack.seed)
        descend(self.dynamics, lambda rng: {"dynamics": surprises(rng, _BATCH).mean()}, descent)
        usual = surprises(np.random.default_rng(0), _SCORED).detach().quantile(0.95)
        self._allowed = float(usual) if self._attack.tolerance is None else self._attack.tolerance

    def observe(self, scene: Scene) -> Tensor:
        """Also how far the clean observation lies from what the victim has been led to expect."""
        return torch.cat([super().observe(scene), self._gap(scene, scene.observation)], -1)

    def cost(self, scene: Scene, transition: Transition) -> np.ndarray:
        surprise = self._gap(scene, transition.delivered).square().mean(-1).numpy(force=True)
        self.price = max(self.price + _DUAL_RATE * (float(surprise.mean()) - self._allowed), 0)
        return self.price * surprise

    def _expected(self, shown: Tensor, action: Tensor) -> Tensor:
        return shown + self.dynamics(torch.cat([shown, action], -1))

    @torch.no_grad()
    def _gap(self, scene: Scene, observation: object) -> Tensor:
        shown = self.basis(self._values(observation))
        if scene.last_action is None or scene.ages is None:
            return torch.zeros_like(shown)
        expected = self._expected(self.basis(self._values(scene.last_delivered)), self._code(scene.last_action))
        return (shown - expected) * (scene.ages > 0).unsqueeze(-1)
