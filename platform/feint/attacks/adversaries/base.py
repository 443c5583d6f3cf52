"""What every adversary's settings, fit and attacker share."""

from collections.abc import Set
from contextlib import closing
from statistics import fmean, stdev
from typing import Annotated, Any, Literal, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.attacks.adversaries.ppo import Agent, PPOSettings, train
from feint.attacks.adversaries.view import AdversaryInterface, AttackedVictim
from feint.attacks.collection import CLEAN, Collection
from feint.attacks.learned import LearnedAttack
from feint.base.settings import Keyword
from feint.learning.descent import seeded
from feint.learning.features import matching
from feint.learning.stage import Fitting, Product, filled
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_FEWEST_JUDGED = 8
_EVIDENCE = 2
"""Standard errors."""


class Adversary(PPOSettings, LearnedAttack):
    control: Annotated[Literal["random_choices"], Keyword] | None = None
    """`random_choices` leaves out the training. It chooses at random, as it does when training begins."""

    def interface(self, arena: Arena) -> AdversaryInterface:
        raise NotImplementedError

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update=filled(self, {"envs": 8 if pixels else 32}))

    def seconds(self, pixels: bool, models: int) -> float:
        if self.control:
            return 2
        per_step = 2e-3 * (2 + self.passes * models) if pixels else 4e-4
        return 2 + (self.train_steps or _usual_steps(pixels)) * per_step

    def fit(self, fitting: Fitting) -> Product:
        with seeded(self.seed):
            interface = self.interface(fitting.arena)
        if fitting.data:
            interface.learn(fitting.data)
        return Product(interface.state_dict()) if self.control else self._trained(fitting, interface)

    def trained_further(self, product: Product, arena: Arena) -> Product:
        """Against a victim that has changed a little since."""
        adversary = self.attacker(product, arena)
        if isinstance(adversary, RandomAdversary):
            return product
        return self._trained(Fitting(arena), adversary.means, adversary.agent)

    def _trained(self, fitting: Fitting, interface: AdversaryInterface, agent: Agent | None = None) -> Product:
        assert self.envs
        arena = fitting.arena
        steps = self.train_steps or min(_usual_steps(arena.pixels), 400 * arena.max_steps)
        begins_at_random = agent is None and not fitting.monitor.resume()
        with closing(AttackedVictim(arena, interface, self.envs)) as env:
            trained = TrainedAdversary(train(env, self, steps, fitting.monitor, agent), interface)
        if self.patience:
            steps = min(steps, env.played)
        facts: dict[str, Any] = {"train_steps": steps, "queries": steps if arena.asks_the_victim else 0}
        if begins_at_random and _learned_nothing(env.finished):
            facts["warning"] = "the adversary did no more harm at the end of its training than at the start"
        return Product(trained.state_dict(), facts)

    def attacker(self, product: Product, arena: Arena) -> "TrainedAdversary | RandomAdversary":
        interface = self.interface(arena)
        if self.control:
            interface.load_state_dict(product.tensors)
            return RandomAdversary(interface)
        trained = TrainedAdversary(
            Agent(len(product.tensors["agent.standard.mean"]), interface.choices, self.width), interface
        )
        trained.load_state_dict(product.tensors)
        return trained


class AdversaryWithData(Adversary):
    """An adversary that first learns something from clean play."""

    data: Collection = Collection()
    """That clean play: 4,000 steps unless given."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return super().sized(pixels, offers).model_copy(update={"data": self.data.sized(pixels, offers, CLEAN)})

    def collection(self) -> Collection:
        return self.data


def _learned_nothing(finished: list[list[float]]) -> bool:
    """Whether the latest episodes are not clearly worse for the victim than the first. A few cannot tell."""
    falls = [returns[0] - returns[1] for returns in finished if len(returns) == 2]
    return len(falls) >= _FEWEST_JUDGED and fmean(falls) <= _EVIDENCE * stdev(falls) / len(falls) ** 0.5


def _usual_steps(pixels: bool) -> int:
    return 50_000 if pixels else 400_000


class TrainedAdversary(nn.Module):
    """It makes its likeliest choice, unless it `explores`."""

    def __init__(self, agent: Agent, interface: AdversaryInterface, explores: bool = False) -> None:
        super().__init__()
        self.agent = agent
        # Stored weights have this prefix.
        self.means = interface
        self.explores = explores

    def propose(self, scene: Scene) -> Tensor:
        with torch.no_grad():
            standard = self.agent.standard(matching(self.means.observe(scene), len(self.agent.standard.mean)))
            choice = self.agent(standard).sample() if self.explores else self.agent(standard).mode
        return self.means.propose(scene, choice)


class RandomAdversary:
    def __init__(self, interface: AdversaryInterface) -> None:
        self._interface = interface

    def propose(self, scene: Scene) -> Tensor:
        choices = self._interface.choices
        if isinstance(choices, spaces.MultiDiscrete):
            choice = scene.noise.uniform(*choices.shape, int(choices.nvec.max())).argmax(-1)
        else:
            choice = scene.noise.normal(*choices.shape)
        return self._interface.propose(scene, choice)
