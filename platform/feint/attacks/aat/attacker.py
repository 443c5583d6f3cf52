"""Stage 3: the attack itself. Keys and values are cached, so a step costs the same however late it comes."""

import torch
from torch import Tensor

from feint.attacks.aat.conditions import ReturnsToGo
from feint.attacks.aat.network import Generator
from feint.rollout.scene import History, Scene


class Stepwise:
    """It never calls the victim. With `returns` it is conditioned on returns-to-go, and else on predicted advantage."""

    def __init__(self, generator: Generator, returns: ReturnsToGo | None) -> None:
        self._generator = generator
        self._returns = returns
        self._history = History()

    @torch.no_grad()
    def propose(self, scene: Scene) -> Tensor:
        generator = self._generator
        caches, sketch, wanted = self._history.recall(scene) or (None, torch.empty(0), torch.empty(0))
        standard = generator.encoder.standard(scene.observation)
        states = generator.encoder(standard)
        past = torch.zeros(len(states), generator.past.in_features)
        if scene.last_action is not None:
            past = torch.cat([generator.code(scene.last_action), sketch], -1)
        if self._returns is None:
            wanted = generator.predict(states)
        elif scene.last_reward is None:
            wanted = torch.full((len(states),), self._returns.best)
        else:
            wanted = wanted - self._returns.gain(scene.last_reward)
        tokens, caches = generator(states[:, None], wanted[:, None], past[:, None], caches)
        delta = generator.perturb(tokens[:, 0], standard, scene.ball)
        self._history.keep(scene, (caches, generator.sketch(delta, scene.ball), wanted))
        return delta
