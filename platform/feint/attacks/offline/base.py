"""What the attacks that fit a Q-function share."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import Annotated, ClassVar, Self, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from feint.attacks.collection import Collection
from feint.attacks.learned import LearnedAttack
from feint.attacks.offline.transitions import ReplayBuffer, ReplaySample
from feint.base.seeds import Seed
from feint.base.settings import Count, Positive, Probability
from feint.datasets.reader import Dataset, Window, as_played
from feint.learning.descent import Descent, seeded
from feint.learning.features import Features
from feint.learning.stage import Fitting, Product, under
from feint.learning.value import ValueNetwork, fit_with_target
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene


class QLearner(nn.Module):
    """Its `critics` are its Q-functions. Once fitted, it is the attacker."""

    def __init__(self, arena: Arena, *critics: ValueNetwork) -> None:
        super().__init__()
        self.critics = cast(Sequence[ValueNetwork], nn.ModuleList(critics))
        self._features = Features(arena)

    def prepare(self, data: Dataset) -> None:
        """Before any action is described."""

    def describe(self, window: Window) -> Tensor:
        """[steps, size]: what it takes for the action."""
        raise NotImplementedError

    def losses(self, batch: ReplaySample, target: Self) -> Mapping[str, Tensor]:
        """`target` is a copy of it that trails behind."""
        raise NotImplementedError

    def propose(self, scene: Scene) -> Tensor:
        raise NotImplementedError

    def features(self, scene: Scene) -> Tensor:
        return self._features(scene.observation, scene.ages)


class Offline(LearnedAttack):
    version: ClassVar[int] = 2
    n_step: ClassVar[int] = 1
    """Steps of real reward in each target."""
    tau: ClassVar[float]
    """How far the target networks follow at each update."""
    seconds_per_update: ClassVar[float]

    data: Collection = Collection()
    """Unless given: 100,000 steps, or 16,000 on pixels, by `fgsm` and `random` in turns of 5."""
    updates: Count = 3000
    """Of the networks."""
    batch: Annotated[Count, Field(le=65_536)] = 100
    """Steps in each update."""
    width: Annotated[Count, Field(le=4096)] = 128
    """Of the hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's, at its peak."""
    discount: Probability = 0.99
    """Of rewards."""
    seed: Seed = 0
    """Of the weights and the batches."""

    def learner(self, arena: Arena, inputs: int) -> QLearner:
        raise NotImplementedError

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        defaults = {"mix": ["fgsm", "random"], "steps": 16_000 if pixels else 100_000, "switch_every": 5}
        return self.model_copy(update={"data": self.data.sized(pixels, offers, defaults)})

    def collection(self) -> Collection:
        return self.data

    def seconds(self, pixels: bool, models: int) -> float:
        return 20 + self.updates * self.seconds_per_update * (3 if pixels else 1)

    def fit(self, fitting: Fitting) -> Product:
        data = fitting.data
        assert data
        features = Features(fitting.arena)

        def features_of(window: Window) -> Tensor:
            return features(as_played(window.seen), torch.arange(window.start, window.stop))

        def columns(window: Window) -> dict[str, Tensor]:
            state = features_of(window)
            for critic in learner.critics:
                critic.standard.observe(state)
            return {"state": state, "action": learner.describe(window)}

        with seeded(self.seed):
            learner = self.learner(fitting.arena, features_of(data.window(0, 0, 1)).shape[1])
        learner.prepare(data)
        buffer = ReplayBuffer(data, columns, self.discount, self.n_step)
        descent = Descent.of(self, fitting.monitor)
        fit_with_target(
            learner, lambda rng, target: learner.losses(buffer.draw(rng, self.batch), target), descent, self.tau
        )
        return Product(learner.state_dict())

    def attacker(self, product: Product, arena: Arena) -> QLearner:
        tensors = _migrated(product.tensors) if "standard.mean" in product.tensors else product.tensors
        learner = self.learner(arena, len(tensors["critics.0.standard.mean"]))
        learner.load_state_dict(tensors)
        return learner.requires_grad_(False)


def _migrated(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Release 0.1 stored the layers of one `network` or of two `critics`, beside one `standard` for all."""
    renamed = {}
    for name, tensor in tensors.items():
        if found := re.fullmatch(r"(?:network|critics\.(\d))\.(.*)", name):
            critic = f"critics.{found[1] or 0}"
            renamed[f"{critic}.network.{found[2]}"] = tensor
            renamed |= {f"{critic}.standard.{key}": x for key, x in under("standard.", tensors).items()}
        elif not name.startswith("standard."):
            renamed[name] = tensor
    return renamed
