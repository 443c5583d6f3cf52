"""Layer Regression (Mumcu and Yilmaz, 2025)."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.overrides import TorchFunctionMode

from feint.attacks.collection import Collection
from feint.attacks.needs import VictimNeed
from feint.base.errors import StepError
from feint.base.seeds import Seed
from feint.base.settings import Count, Positive
from feint.datasets.reader import as_played
from feint.defenses.diffusion import CLEAN_EPISODES
from feint.detectors.base import Detector
from feint.detectors.states import Score
from feint.learning.descent import Descent, descend, seeded
from feint.learning.encoders import Standardiser, mlp
from feint.learning.features import gathered
from feint.learning.stage import Fitting, Product
from feint.victims.policy import Policy

_POOLED, _KEPT = 7, 16_384


class _Layers(TorchFunctionMode):
    """Notes the input and the output of each convolution and linear layer, whatever module holds it."""

    def __init__(self) -> None:
        super().__init__()
        self.passed: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        output = function(*arguments, **(keywords or {}))
        if getattr(function, "__name__", "").partition(".")[0] in ("conv2d", "linear"):
            self.passed.append((arguments[0], output.clone()))
        return output


@torch.no_grad()
def features_of(policy: Policy, observation: Tensor) -> tuple[Tensor, Tensor]:
    """The pooled outputs of the convolutions, or else the first layer's; and the input of the layer that acts."""
    with _Layers() as layers:
        acting = policy(observation, policy.initial_memory(len(observation))).actions.parameters
    last = [inputs for inputs, output in layers.passed[1:] if output.shape == acting.shape]
    if not last:
        raise StepError("the policy has no hidden layer before its actions; leave out layer_regression")
    early = [adaptive_avg_pool2d(output.relu(), _POOLED) for _, output in layers.passed if output.ndim == 4]
    return torch.cat([part.flatten(1) for part in early or [layers.passed[0][1]]], 1), last[0]


class Regressor(nn.Module):
    def __init__(self, early: int, deep: int, width: int) -> None:
        super().__init__()
        self.early = Standardiser((early,), shared=True)
        self.deep = Standardiser((deep,), shared=True)
        self.layers = mlp(early, width, deep)

    def forward(self, early: Tensor, deep: Tensor) -> Tensor:
        """[batch]: the mean squared error."""
        return (self.layers(self.early(early)) - self.deep(deep)).square().mean(-1)


class LayerRegression(Detector):
    """The error of a small network that predicts the policy's last hidden layer from its early ones."""

    needs: ClassVar[Set[VictimNeed]] = frozenset({"gradients"})

    data: Collection = Collection()
    """Clean play: 8 episodes unless given."""
    width: Annotated[Count, Field(le=8192)] = 256
    """Of the regressor's hidden layer."""
    updates: Count = 1500
    """Of the regressor."""
    learning_rate: Positive = 1e-3
    """Adam's."""
    seed: Seed = 0
    """Of its weights and batches."""

    def collection(self) -> Collection:
        return self.data.sized(True, frozenset(), CLEAN_EPISODES)

    def seconds(self, pixels: bool, models: int) -> float:
        return 20 + self.updates * (2e-2 if pixels else 2e-3)

    def learn(self, fitting: Fitting) -> Product:
        assert fitting.data is not None
        policy = fitting.arena.models[0]
        sizes = [part.shape[1] for part in features_of(policy, as_played(fitting.data.window(0, 0, 1).clean))]
        early, deep = gathered(
            fitting.data, lambda window: torch.cat(features_of(policy, as_played(window.clean)), 1), _KEPT
        ).split(sizes, 1)
        with seeded(self.seed):
            network = Regressor(sizes[0], sizes[1], self.width)
        for some, later in zip(early.split(1024), deep.split(1024), strict=True):
            network.early.observe(some)
            network.deep.observe(later)

        def losses(rng: np.random.Generator) -> dict[str, Tensor]:
            rows = torch.as_tensor(rng.integers(len(early), size=64))
            return {"regression_loss": network(early[rows], deep[rows]).mean()}

        descend(network, losses, Descent.of(self, fitting.monitor))
        return Product(network.state_dict(), {})

    def score(self, product: Product, policy: Policy) -> Score:
        network = Regressor(len(product.tensors["early.mean"]), len(product.tensors["deep.mean"]), self.width)
        network.load_state_dict(product.tensors)
        return lambda observation: network(*features_of(policy, observation))
